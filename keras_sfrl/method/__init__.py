"""Algorithm 1 of Chai and Wang (2022), written once for every back end."""

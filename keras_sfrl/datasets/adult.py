"""The table that ships with the package."""

from importlib import resources

import pandas as pd


def load_adult() -> pd.DataFrame:
    """The Adult census table: 48,842 people, and whether each earns over $50,000.

    The label is `income`, `"<=50K"` or `">50K"`. Text columns are categorical, and
    unknown values are missing. `sex` and `race` are sensitive, and `fnlwgt` is a
    sampling weight: keep all three from the model.

    Becker and Kohavi (1996), UCI Machine Learning Repository, doi:10.24432/C5XW20,
    under CC BY 4.0. `ADULT.md`, beside this file, states the changes.
    """
    with (resources.files(__package__) / "adult.csv.xz").open("rb") as file:
        table = pd.read_csv(file, compression="xz")
    return table.astype(
        dict.fromkeys(table.select_dtypes(exclude="number"), "category")
    )

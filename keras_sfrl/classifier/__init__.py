"""The estimator, once. A kind of input adds a `Reader`, an encoder and views."""

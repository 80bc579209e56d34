"""Reads a flag or a weight for each row, from a column of any type."""

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Levels

_YES, _NO = ("1", "yes"), ("0", "no")


def read_flags(cells: pd.Series, name: str) -> np.ndarray:
    """A missing one is False."""
    levels = Levels.of(cells)
    if len(others := levels.values[~levels.keys.isin(_YES + _NO)]):
        raise ValueError(
            f"`{name}` must be True or False for each row. Received: {others[0]}"
        )
    return levels.spread(levels.keys.isin(_YES), False)


def read_weights(cells: pd.Series, is_needed: np.ndarray) -> np.ndarray:
    """One may be missing where it is not needed, and is then 1."""
    if cells.dtype.kind in "biuf":
        weights = cells.to_numpy(float, na_value=np.nan)
    else:
        levels = Levels.of(cells)
        weights = levels.spread(levels.numbers, np.nan)
    is_valid = (weights >= 0) & (weights < np.inf)
    if (is_wrong := is_needed & ~is_valid).any():
        row = int(is_wrong.argmax())
        raise ValueError(
            "`sample_weight` must be a plain, finite number of 0 or more for each row. "
            f"Received: {cells.iloc[row]} in row {row}"
        )
    if is_needed.any() and not weights[is_needed].any():
        raise ValueError("Every weight in `sample_weight` is zero.")
    return np.where(is_valid, weights, 1)

"""Which rows are about the same person."""

from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Spellings, as_text, replaced
from keras_sfrl.frames.columns import as_series

# Fewer than a category's rules: `aB` and `Ab`, or `007` and `7`, can be two people.
_ID_RULES = {r"^(-?\d+)\.0+$": r"\1"}


def entity_codes(ids: Any) -> np.ndarray:
    """For each row, its person's number, from 0 up in order of first occurrence.

    A row whose id is missing is a person of its own.

    >>> entity_codes(["b", 7, " b", None, "7.0", "B", None]).tolist()
    [0, 1, 0, 2, 1, 3, 4]
    """
    column = as_series(ids, "entity")
    if column.dtype.kind in "iu":  # Each has one spelling, and text takes time.
        person = column.factorize()[0]
    else:
        spelled = Spellings.of(column, folded=False)
        keys = replaced(as_text(spelled.values.astype("str").str.strip()), _ID_RULES)
        codes = np.where(spelled.is_filled, pd.array(keys, "str").factorize()[0], -1)
        person = spelled.spread(codes, -1)
    if len(person) and (person < 0).all():
        raise ValueError(
            "`entity` is missing in every row. Give the id of each row's person, or "
            "leave it out."
        )
    return pd.factorize(np.where(person < 0, -1 - np.arange(len(person)), person))[0]

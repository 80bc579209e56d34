"""The numbers or days that a column's cells stand for."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Spellings
from keras_sfrl.frames.dates import Dates, days_of
from keras_sfrl.frames.notation import Notation, TableNotation
from keras_sfrl.frames.numbers import SCALES, Numbers, typed_numbers

LARGEST = 1e30
NO_CELLS = pd.Series(dtype=int)


class Values(NamedTuple):
    """
    Attributes:
        values: for each row, its number or day, or NaN.
        strays: the number of rows of each text that is neither a value nor missing.
    """

    values: np.ndarray
    strays: pd.Series = NO_CELLS


def typed_values(cells: pd.Series, kind: str) -> Values | None:
    """Those of a column whose type leaves nothing to read."""
    if kind == "date":
        return Values(days_of(cells)) if cells.dtype.kind == "M" else None
    numbers = typed_numbers(cells)
    return None if numbers is None else Values(np.clip(numbers, -LARGEST, LARGEST))


def written_days(dates: Dates, table: TableNotation, trained: Notation) -> Values:
    return _spread(dates.spellings, table.days(dates, trained))


def written_numbers(numbers: Numbers, mark: str | None, trained: Notation) -> Values:
    is_unusable = _has_another_unit(numbers, trained)
    if trained.is_strict:
        is_unusable |= numbers.is_bound
    return _spread(numbers.spellings, np.where(is_unusable, np.nan, numbers.read(mark)))


def _has_another_unit(numbers: Numbers, trained: Notation) -> np.ndarray:
    if not numbers.units.any():
        return np.zeros(len(numbers.units), bool)
    usual = numbers.rows_by_unit.index[0]
    if trained.unit and usual not in ("", trained.unit):
        raise ValueError(
            f"The column {numbers.spellings.name!r} was in {trained.unit!r} in "
            f"training. Received: {numbers.spellings.first(numbers.units == usual)!r}"
        )
    if trained.unit:
        return ~numbers.agree_with(trained.unit)
    # Where training had bare numbers, a unit that all cells share is taken for theirs.
    if trained.is_strict:
        return ~(numbers.agree_with("") | (numbers.units == "%"))
    return ~numbers.agree_with("" if usual in SCALES and usual != "%" else usual)


def _spread(spellings: Spellings, per_spelling: np.ndarray) -> Values:
    values = spellings.spread(np.clip(per_spelling, -LARGEST, LARGEST), np.nan)
    is_stray = np.isnan(per_spelling) & spellings.is_filled
    if not is_stray.any():
        return Values(values)
    return Values(values, pd.Series(spellings.counts, spellings.values)[is_stray])

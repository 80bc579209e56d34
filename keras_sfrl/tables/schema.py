"""What the model knows of each column, and how a table becomes its input."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns, notation
from keras_sfrl.frames.cells import Levels, days_of, typed_numbers

Kind = Literal["number", "category", "date"]
KINDS = ("number", "category", "date")
# Training refuses NaN, so the input marks a missing cell with a value that none has.
LARGEST = 1e30
MISSING = -(2.0**100)
OTHER = -1


class DataWarning(UserWarning):
    """The table can be used, but perhaps not as its owner expects."""


class UnknownCellsWarning(DataWarning):
    """Some cells hold values that the model cannot use. They still get predictions."""


@dataclasses.dataclass(frozen=True)
class Column:
    """One input column.

    Attributes:
        has_missing: whether training saw missing cells, and so learned about them.
        categories: the keys of the categories that the model tells apart.
        has_others: whether training saw categories too rare to be among those.
        knots: rising values that split the numbers, or days since 1970, into bins.
        median: what a missing number or date is taken to be.
        periods: the cycles of a date that the model sees, in days.
    """

    name: str
    kind: Kind
    has_missing: bool = False
    categories: Sequence[str] = ()
    has_others: bool = False
    knots: Sequence[float] = ()
    median: float = 0.0
    periods: Sequence[float] = ()

    def read(self, cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
        """A number for each cell, and the count of each value that is unknown."""
        if self.kind != "category":
            values, unknown = read_values(cells, self.kind)
            if len(unknown) > 2 and np.isnan(values).all():
                raise ValueError(
                    f"The column {self.name!r} must hold {self.kind}s, as in training. "
                    f"Received: {unknown.index[:3].tolist()}"
                )
            return np.where(np.isnan(values), MISSING, values), unknown
        levels = Levels.of(cells)
        is_new = ~levels.keys.isin(self.categories)
        unknown = pd.Series(levels.counts[is_new], levels.values[is_new])
        return levels.codes_among(self.categories, OTHER, MISSING), unknown


def read_values(
    cells: pd.Series, kind: Kind, levels: Levels | None = None
) -> tuple[np.ndarray, pd.Series]:
    """Numbers or days, NaN where there is none, and the count of each stray text."""
    if kind == "date":
        values = days_of(cells) if cells.dtype.kind == "M" else None
    else:
        values = typed_numbers(cells)
    strays = pd.Series(dtype=int)
    if values is None:
        levels = levels or Levels.of(cells)
        per_level = levels.days if kind == "date" else levels.numbers
        is_stray = np.isnan(per_level)
        if is_stray.any() and kind == "date":
            notation.require_plain_dates(levels, cells.name)
        elif is_stray.any():
            notation.require_plain_numbers(levels, cells.name)
        strays = pd.Series(levels.counts[is_stray], levels.values[is_stray])
        values = levels.spread(per_level, np.nan)
    return np.clip(values, -LARGEST, LARGEST), strays


def to_matrix(
    frame: pd.DataFrame, schema: Sequence[Column], *, warn_about: Sequence[str] = KINDS
) -> np.ndarray:
    """One float32 per cell: its number, its day or its category's index."""
    matrix = np.empty((len(frame), len(schema)), "float32")
    remarks, total = [], 0
    for place, column in enumerate(schema):
        cells = columns.column(frame, column.name, "for the model to read")
        matrix[:, place], unknown = column.read(cells)
        if len(unknown) and column.kind in warn_about:
            total += unknown.sum()
            what = f"no {column.kind}"
            if column.kind == "category":
                what = "new or rare" if column.has_others else "new"
            remarks.append(
                f"{unknown.sum():,} in {column.name!r} "
                f"({what}, such as {str(unknown.index[0])[:40]!r})"
            )
    if remarks:
        warnings.warn(
            f"Cells with a value that the model does not know: {total:,}. "
            f"Their rows rest on their other cells. {'; '.join(remarks)}.",
            UnknownCellsWarning,
            stacklevel=4,
        )
    return matrix

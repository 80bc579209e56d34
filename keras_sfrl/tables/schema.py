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
_FEWEST_ROWS_THAT_SHOW_A_SHIFT = 20
_NO_CELLS = pd.Series(dtype=int)


class DataWarning(UserWarning):
    """The table can be used, but perhaps not as its owner expects."""


class UnknownCellsWarning(DataWarning):
    """Some cells hold values that the model cannot use. They still get predictions."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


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

    def read(self, cells: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        """A number for each cell, and how many cells are unknown, by reason."""
        is_category = self.kind == "category"
        values, unknown = (self._categories if is_category else self._values)(cells)
        if not self.has_missing and not unknown:
            unknown["missing, as none was in training"] = np.sum(values == MISSING)
        return values, unknown

    def _categories(self, cells: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        levels = Levels.of(cells)
        codes, new = levels.codes_among(self.categories, OTHER, MISSING), _NO_CELLS
        if len(places := np.unique(levels.codes[codes == OTHER])):
            new = pd.Series(levels.counts[places], levels.values[places])
        return codes, _counted("new or rare" if self.has_others else "new", new)

    def _values(self, cells: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        values, strays = read_values(cells, self.kind)
        known, unknown = values[~np.isnan(values)], _counted(f"no {self.kind}", strays)
        if len(strays) > 2 and len(known) == 0:
            raise ValueError(
                f"The column {self.name!r} must hold {self.kind}s, as in training. "
                f"Received: {strays.index[:3].tolist()}"
            )
        if self.kind == "number" and 10 * self._in_range(known) < len(known):
            if (
                2 * self._in_range(1000 * known) > len(known)
                and cells.dtype.kind == "O"
            ):
                notation.refuse_thousands(cells.dropna().astype("str"))
            if len(known) >= _FEWEST_ROWS_THAT_SHOW_A_SHIFT:
                unknown["outside training's range"] = len(known) - self._in_range(known)
        return np.where(np.isnan(values), MISSING, values), unknown

    def _in_range(self, values: np.ndarray) -> int:
        values = values.astype("float32")  # As the knots were.
        return int(np.sum((self.knots[0] <= values) & (values <= self.knots[-1])))


def _counted(reason: str, counts: pd.Series) -> dict[str, int]:
    if counts.empty:
        return {}
    return {f"{reason}, such as {str(counts.index[0])[:40]!r}": counts.sum()}


def read_values(
    cells: pd.Series, kind: Kind, levels: Levels | None = None
) -> tuple[np.ndarray, pd.Series]:
    """Numbers or days, NaN where there is none, and the count of each stray text."""
    if kind == "date":
        values = days_of(cells) if cells.dtype.kind == "M" else None
    else:
        values = typed_numbers(cells)
    strays = _NO_CELLS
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
        for reason, count in unknown.items():
            if count and column.kind in warn_about:
                total += count
                remarks.append(f"{count:,} in {column.name!r} ({reason})")
    if remarks:
        warnings.warn(
            f"Cells with a value that the model does not know: {total:,}. "
            f"Their rows rest on their other cells. {'; '.join(remarks)}.",
            UnknownCellsWarning,
            stacklevel=4,
        )
    return matrix

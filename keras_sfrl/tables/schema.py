"""What the model knows of each column, and how a table becomes its input."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import MISSING_MARKS, DataWarning, Levels, Spellings
from keras_sfrl.frames.dates import Dates
from keras_sfrl.frames.notation import Notation, TableNotation
from keras_sfrl.frames.numbers import Numbers
from keras_sfrl.tables import values
from keras_sfrl.tables.values import NO_CELLS, Values

Kind = Literal["number", "category", "date"]
KINDS = ("number", "category", "date")
BINS = 16
MAX_CATEGORIES = 100
# Training refuses NaN, so the input marks a missing cell with a value that none has.
MISSING = -(2.0**100)
OTHER = -1
_FEWEST_ROWS_THAT_SHOW_A_SHIFT = 20
_MOST_SPELLINGS = 1000


class UnknownCellsWarning(DataWarning):
    """Some cells hold values that the model cannot use. They still get predictions."""


class LeftOut(Exception):
    """A column makes no input. The message is the reason."""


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
        notation: how its cells were written.
    """

    name: str
    kind: Kind
    has_missing: bool = False
    categories: Sequence[str] = ()
    has_others: bool = False
    knots: Sequence[float] = ()
    median: float = 0.0
    periods: Sequence[float] = ()
    notation: Notation = dataclasses.field(default=Notation(), compare=False)

    def read(
        self, cells: pd.Series, table: TableNotation
    ) -> tuple[np.ndarray, dict[str, int]]:
        """A number for each cell, and how many cells are unknown, by reason."""
        if self.kind == "category":
            read, unknown = self._categories(cells)
        else:
            typed = values.typed_values(cells, self.kind)
            read, unknown = self._checked(typed or self._written(cells, table))
        if not self.has_missing and not unknown:
            unknown["missing, as none was in training"] = np.sum(read == MISSING)
        return read, unknown

    @functools.cached_property
    def _codes_seen(self) -> dict[str, float]:
        """By spelling. For one row at a time, reading costs more than predicting."""
        return {}

    def _spellings(self, cells: pd.Series) -> Spellings:
        return Spellings.of(cells, folded=not self.notation.is_strict)

    def _categories(self, cells: pd.Series) -> tuple[np.ndarray, dict[str, int]]:
        only = cells.iloc[0] if len(cells) == 1 else None
        if isinstance(only, str) and only in self._codes_seen:
            return np.array([self._codes_seen[only]]), {}
        missing = {*MISSING_MARKS} - {*self.categories}
        levels = Levels.of(self._spellings(cells), missing=missing)
        codes, new = levels.codes_among(self.categories, OTHER, MISSING), NO_CELLS
        if len(places := np.unique(levels.codes[codes == OTHER])):
            new = pd.Series(levels.counts[places], levels.values[places])
        elif isinstance(only, str) and len(self._codes_seen) < _MOST_SPELLINGS:
            self._codes_seen[only] = codes[0]
        return codes, _counted("new or rare" if self.has_others else "new", new)

    def _written(self, cells: pd.Series, table: TableNotation) -> Values:
        spellings, trained = self._spellings(cells), self.notation
        if self.kind == "date":
            middle_year = 1970 + int(self.median // 365.2425)
            dates = Dates(spellings, middle_year, trained.is_strict)
            return values.written_days(dates, table, trained)
        numbers = Numbers(spellings)
        mark = table.mark_of(numbers, trained)
        if mark and not numbers.support and not table.names_the_mark(self.name):
            chosen, other = (
                self._in_range(numbers.by_mark[each][numbers.is_ambiguous])
                for each in sorted(".,", key=mark.__ne__)
            )
            if 10 * chosen < numbers.is_ambiguous.sum() < 2 * other:
                raise numbers.undecided()
        read = values.written_numbers(numbers, mark, trained)
        if not trained.unit and "%" in numbers.units:
            self._require_scale(read.values, 100, "had no % sign")
        return read

    def _require_scale(self, read: np.ndarray, factor: float, difference: str) -> None:
        """Refuses numbers that fit training's range only on another scale."""
        known = read[~np.isnan(read)]
        if 10 * self._in_range(known) < len(known) < 2 * self._in_range(factor * known):
            raise ValueError(
                f"The column {self.name!r} {difference} in training, and these cells "
                "are on another scale. Write them as they were written then."
            )

    def _checked(self, found: Values) -> tuple[np.ndarray, dict[str, int]]:
        read, strays = found
        if factor := {"%": 0.01, "k": 0.001}.get(self.notation.unit):
            self._require_scale(read, factor, f"was in {self.notation.unit!r}")
        known, unknown = read[~np.isnan(read)], _counted(f"no {self.kind}", strays)
        if len(strays) > 2 and len(known) == 0:
            raise ValueError(
                f"The column {self.name!r} must hold {self.kind}s, as in training. "
                f"Received: {strays.index[:3].tolist()}"
            )
        if self.kind == "number" and len(known) >= _FEWEST_ROWS_THAT_SHOW_A_SHIFT:
            inside = self._in_range(known)
            if 10 * inside < len(known):
                unknown["outside training's range"] = len(known) - inside
        return np.where(np.isnan(read), MISSING, read), unknown

    def _in_range(self, numbers: np.ndarray) -> int:
        numbers = numbers.astype("float32")  # As the knots were.
        return int(np.sum((self.knots[0] <= numbers) & (numbers <= self.knots[-1])))


def _counted(reason: str, counts: pd.Series) -> dict[str, int]:
    if counts.empty:
        return {}
    return {f"{reason}, such as {str(counts.index[0])[:40]!r}": counts.sum()}


def to_matrix(
    frame: pd.DataFrame, schema: Sequence[Column], *, warn_about: Sequence[str] = KINDS
) -> np.ndarray:
    """One float32 per cell: its number, its day or its category's index."""
    matrix = np.empty((len(frame), len(schema)), "float32")
    remarks, total = [], 0
    found = [columns.column(frame, c.name, "for the model to read") for c in schema]
    pairs = list(zip(found, schema, strict=True))
    table = TableNotation(
        frame.attrs, [(cells, c.notation) for cells, c in pairs if c.kind != "category"]
    )
    for place, (cells, column) in enumerate(pairs):
        matrix[:, place], unknown = column.read(cells, table)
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

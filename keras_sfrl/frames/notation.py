"""Decides between the readings of a column, and what to remember of that choice.

A column's own cells come first. Where they allow several readings, the options of
`read_table` decide, then the table's other columns, then the notation of training.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import MISSING_MARKS, Spellings
from keras_sfrl.frames.dates import Dates, days_of, parsed
from keras_sfrl.frames.numbers import CURRENCIES, Numbers, plain_numbers

CLEAR_MAJORITY = 0.8
SOURCE = "keras_sfrl"  # Where in `DataFrame.attrs` `read_table` describes the file.
_ROWS_THAT_SHOW_A_NOTATION = 2000


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a column was written in training. None is not known.

    Attributes:
        decimal: the decimal mark.
        unit: what followed its numbers.
        order: of day, month and year, such as "dmy".
        date_formats: those that `read_table` was given.
        is_strict: reads cells as the models of formats 1 and 2 were trained to. Wide
            letters stay apart, and a limit or a zone's name makes a cell missing.
    """

    decimal: str | None = None
    unit: str = ""
    order: str | None = None
    date_formats: Sequence[str] = ()
    is_strict: bool = False


class TableNotation:
    """What a table as a whole shows of how it is written.

    Args:
        source: its `attrs`.
        columns: those that may be consulted, each with its notation in training.
    """

    def __init__(
        self,
        source: dict | None = None,
        columns: Iterable[tuple[pd.Series, Notation]] = (),
    ) -> None:
        self._source, self._columns = (source or {}).get(SOURCE, {}), columns

    def names_the_mark(self, column: str) -> bool:
        source = self._source
        return bool(source.get("decimal")) or column in source.get("typed", ())

    @property
    def date_formats(self) -> Sequence[str]:
        return tuple(self._source.get("date_formats", ()))

    @functools.cached_property
    def _samples(self) -> list[tuple[Spellings, Notation]]:
        return [
            (Spellings.of(cells.head(_ROWS_THAT_SHOW_A_NOTATION)), trained)
            for cells, trained in self._columns
            if cells.dtype.kind == "O"
        ]

    @functools.cached_property
    def _new_mark(self) -> str | None:
        """The one that columns agree on, leaving out those that are as in training."""
        shown: set[str] = set()
        for spellings, trained in self._samples:
            numbers = Numbers(spellings)
            if is_mostly(numbers.is_number, spellings):
                doubtful = numbers.is_ambiguous.sum()
                shown |= {
                    mark
                    for mark, count in numbers.support.items()
                    if count >= doubtful and mark != trained.decimal
                }
        return shown.pop() if len(shown) == 1 else None

    @functools.cached_property
    def _new_order(self) -> str | None:
        shown = set()
        for spellings, trained in self._samples:
            dates = Dates(spellings)
            if is_mostly(dates.is_date, spellings) and len(dates.fitting) == 1:
                shown |= {*dates.fitting} - {trained.order}
        return shown.pop() if len(shown) == 1 else None

    def mark_to_remember(self, numbers: Numbers) -> str | None:
        """For training. Unlike `mark_of`, it looks further even if no cell needs it."""
        own = next(iter(numbers.support)) if len(numbers.support) == 1 else None
        given = self._source.get("decimal")
        return given or self.mark_of(numbers, Notation()) or own or self._new_mark

    def mark_of(self, numbers: Numbers, trained: Notation) -> str | None:
        """The decimal mark of the ambiguous cells, if there are any."""
        doubtful, support = numbers.is_ambiguous.sum(), numbers.support
        if not doubtful:
            return None
        if numbers.spellings.name in self._source.get("typed", ()):
            return "."
        if given := self._source.get("decimal"):
            return given
        if len(support) > 1:
            raise numbers.undecided()
        expected = self._new_mark or trained.decimal
        for own, count in support.items():
            if expected in (None, own) or count >= doubtful:
                return own
            raise numbers.undecided()  # Those few may be slips.
        if expected is None and numbers.are_dollars:
            return "."
        is_local_file = self._source.get("separator") == ";" and not trained.is_strict
        if expected is None and (numbers.has_ambiguous(",") or is_local_file):
            raise numbers.undecided()
        if numbers.looks_grouped(expected or "."):
            raise numbers.undecided()
        return expected or "."

    def order_to_remember(self, dates: Dates) -> str | None:
        own = dates.likely[0] if len(dates.likely) == 1 else None
        return self.order_of(dates, Notation()) or own or self._new_order

    def order_of(self, dates: Dates, trained: Notation) -> str | None:
        """The order of the ambiguous cells, if there are any."""
        if not dates.is_ambiguous.any():
            return None
        fitting, likely = dates.fitting, dates.likely
        # A few dates against the order of training may be slips.
        is_telling = dates.is_local.sum() >= 2 * dates.doubtful(["dmy", "mdy"]).sum()
        is_free = trained.order is None or is_telling
        if is_free and len(fitting) == 1:
            return fitting[0]
        if trained.order in (None, *fitting):
            for order in self._new_order, trained.order:
                if order in fitting:
                    return order
        if is_free and likely and not dates.doubtful(likely).any():
            return likely[0]
        raise dates.undecided()

    def days(self, dates: Dates, trained: Notation) -> np.ndarray:
        """For each spelling, its day or NaN."""
        if trained.date_formats and not self.date_formats:
            text = pd.Series(dates.spellings.values).astype("str").str.strip()
            days = days_of(parsed(text, trained.date_formats))
            if not np.isnan(days[dates.is_local & dates.is_date]).any():
                return np.where(np.isnan(days), dates.read(None), days)
        return dates.read(self.order_of(dates, trained))


def is_mostly(chosen: np.ndarray, spellings: Spellings) -> bool:
    """By distinct cells, so that one common `unknown` does not outvote the ages."""
    return bool(chosen.sum() >= CLEAR_MAJORITY * spellings.is_filled.sum() > 0)


def has_only(fractions: set[str], text: pd.Series) -> bool:
    """Whether these are all of a column's cells that have a digit after a mark."""
    marked = text[text.str.contains(r"[.,]\d")] if fractions else ()
    return len(marked) > 0 and fractions.issuperset(marked)


def rewritten(
    text: pd.Series, decimal: str | None, date_formats: Sequence[str]
) -> pd.Series:
    """A column's distinct cells, in plain notation if most are in the given one."""
    filled = (~text.str.lower().isin(MISSING_MARKS)).sum()
    dates = parsed(text, date_formats)
    if 2 * dates.count() > filled:
        return dates.dt.tz_localize(None).astype("str").fillna(text)
    currencies = sum(text.str.contains(c, regex=False).any() for c in CURRENCIES)
    if decimal is None or currencies > 1:  # Rewritten, they would pass for one.
        return text
    numbers = plain_numbers(text, decimal)
    if 2 * numbers.count() < filled:
        return text
    # Left as it is, "1.5" would be read as a number beside a "1.500" read as 1500.
    strays = text[numbers.isna() & text.str.fullmatch(r"-?\d+\.\d+")]
    if len(strays) and (numbers != text)[numbers.notna()].any():
        raise ValueError(
            f"The column {text.name!r} has {strays.iloc[0]!r}, which is no number "
            f"under --decimal {decimal!r}. Write the column in one notation."
        )
    # One more 0 settles that this dot marks no thousands.
    numbers = numbers.str.replace(r"^([+-]?\d{1,3}\.\d{3})$", r"\g<1>0", regex=True)
    return text if len(strays) else numbers.fillna(text)

"""Rows of a table that are no records: totals, units, footnotes, repeated headers."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import MISSING_MARKS, Spellings, warn
from keras_sfrl.frames.numbers import Numbers, typed_numbers

NUMBER_OR_DATE = r"[^a-z]*\d([^a-z]|\d[etz])*"
TOTAL = (
    r"(grand |sub-? ?|overall )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt"
    r"|gesamtergebnis|insgesamt|合計|合计|总计|итого)( général| general| \(.*\))?:?"
)
_STATISTIC = r"all|average|avg|mean|median|count|min|max|sd|std?\.? ?(dev\w*)?"
_SUMMARY = rf"{TOTAL}|.* total|total .*|({_STATISTIC}):?"
_LAST_ROWS = 12
_SAMPLE_ROWS = 200
_COLUMNS_TO_JUDGE_BY = 50
_FEWEST_TERMS = 5


def without_stray_rows(
    table: pd.DataFrame, header: Sequence[str], source: object
) -> pd.DataFrame:
    found = _stray_rows(table, header)
    if not found:
        return table
    told = [_described(table, row, found[row]) for row in sorted(found)[:3]]
    more = f", and {len(found) - 3:,} more" if len(found) > 3 else ""
    warn(f"{source}: Left out {', and '.join(told)}{more}.")
    return table.drop(table.index[list(found)]).reset_index(drop=True)


def require_only_records(table: pd.DataFrame) -> None:
    if found := _stray_rows(table, list(table.columns)):
        row = min(found)
        raise ValueError(
            f"Remove {_described(table, row, found[row])}. `read_table` leaves such "
            "rows out."
        )


def _described(table: pd.DataFrame, row: int, what: str) -> str:
    cells = ", ".join(map(str, table.iloc[row].dropna()))
    return f"row {row + 1:,} of the data ({cells[:50]!r}), which is {what}"


def _stray_rows(table: pd.DataFrame, header: Sequence[str]) -> dict[int, str]:
    """What each one is, by its position."""
    found = dict.fromkeys(_repeated_headers(table, header), "the header again")
    judged, headers = table.iloc[:, :_COLUMNS_TO_JUDGE_BY], sorted(found)
    # Each joined file has its own ends. They are alike, so the last speaks for all.
    for above, below in list(itertools.pairwise([-1, *headers, len(table)]))[::-1]:
        at_ends = _at_the_ends(judged.iloc[above + 1 : below])
        if not at_ends:
            break
        found |= {above + 1 + row: what for row, what in at_ends.items()}
    return found


def _at_the_ends(table: pd.DataFrame) -> dict[int, str]:
    if len(table) < 3 or table.shape[1] < 2:
        return {}
    sample, found = _Sample(table), {}
    if sample.holds_units(0):
        found[0] = "a row of units"
    elif sample.names_a_summary(0):
        found[0] = "a row of totals"
    for row in range(len(table) - 1, max(1, len(table) - 1 - _LAST_ROWS), -1):
        if sample.names_a_summary(row) or sample.adds_up(row):
            notes = filter(sample.is_lone_word, range(row + 1, len(table)))
            found |= dict.fromkeys(notes, "a footnote")
            totals = [row, *sample.subtotals_like(row)]
            found |= dict.fromkeys(totals, "a row of totals")
        elif sample.is_footnote(row):
            found[row] = "a footnote"
        elif len(sample.filled(row)) > 1:
            break
    return found


def _repeated_headers(table: pd.DataFrame, header: Sequence[str]) -> list[int]:
    names = [name.strip().lower() for name in header]
    are_text = all(dtype.kind == "O" for dtype in table.dtypes)
    if not are_text or not any(map(str.islower, names)):
        return []
    place = next(place for place, name in enumerate(names) if name.islower())
    spellings = {
        mark + spelled
        for name in filter(None, header)
        for spelled in (name, name.lower(), name.upper(), name.title())
        for mark in ("", "\ufeff")
    }
    suspects = np.flatnonzero(table.iloc[:, place].isin(spellings))
    if len(table) < 2 * len(suspects):
        return []
    found = []
    for row, cells in zip(suspects, table.iloc[suspects].to_numpy(object), strict=True):
        written = list(map(_text, cells))
        if written == names:
            found.append(int(row))
        elif sorted(written) == sorted(names) and len(names) > 2:
            raise ValueError(
                f"Row {row + 1:,} of the data is the header in another order, as where "
                "files were joined. Join them by their columns' names."
            )
    # Otherwise these are records whose values happen to be names of columns.
    return found if len(found) == len(suspects) else []


def _text(cell: object) -> str:
    is_missing = pd.api.types.is_scalar(cell) and pd.isna(cell)
    return "" if is_missing else str(cell).strip('\ufeff" ').lower()


def _has_fraction(text: str) -> bool:
    return bool(re.search(r"[.,]0*[1-9]", text))


def _is_value(text: str) -> bool:
    return bool(re.fullmatch(NUMBER_OR_DATE, text[:100]))


class _Sample:
    """Judges a row near either end of a table against rows from all over it."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table = table
        end = max(len(table) - _LAST_ROWS, len(table) // 2 + 1)
        self._rows = np.unique(np.linspace(1, end - 1, _SAMPLE_ROWS, dtype=int))

    def filled(self, row: int) -> dict[int, str]:
        """The row's cells by column, less those that say nothing."""
        cells = enumerate(map(_text, self._table.iloc[row]))
        return {
            place: text
            for place, text in cells
            if text.strip("-–—") not in MISSING_MARKS
        }

    def _others(self, row: int, place: int) -> list[str]:
        cells = self._table.iloc[self._rows[self._rows != row], place]
        return [text for text in map(_text, cells) if text not in MISSING_MARKS]

    def _holds_values(self, row: int, place: int) -> bool:
        others = self._others(row, place)
        return 0 < 0.8 * len(others) <= sum(map(_is_value, others))

    def _is_unique(self, row: int, place: int, text: str) -> bool:
        return text not in self._others(row, place)

    def holds_units(self, row: int) -> bool:
        if not (cells := self.filled(row)):
            return any("-" in _text(cell) for cell in self._table.iloc[row])
        return (
            not any(map(_is_value, cells.values()))
            and all(self._is_unique(row, *cell) for cell in cells.items())
            and any(self._holds_values(row, place) for place in cells)
        )

    def names_a_summary(self, row: int) -> bool:
        """A word such as `Total` that no record has, with only numbers beside it.

        It may be a name, such as Max, so the row must be unlike a record too.
        """
        cells = self.filled(row)
        named = [
            cell for cell in cells.items() if re.fullmatch(_SUMMARY, cell[1][:100])
        ]
        words = [text for text in cells.values() if not re.search(r"\d", text)]
        return (
            bool(named)
            and {*words} <= {text for _, text in named}
            and all(self._is_rare(place, text) for place, text in named)
            and any(self._is_unlike(row, *cell) for cell in self._cells(row))
        )

    def _cells(self, row: int) -> Iterator[tuple[int, str]]:
        filled = self.filled(row)
        return ((place, filled.get(place, "")) for place in range(self._table.shape[1]))

    def _is_unlike(self, row: int, place: int, text: str) -> bool:
        """A gap where all are filled, a word among numbers, a mean, or a sum."""
        others = self._others(row, place)
        if not text:
            return len(others) >= 0.9 * len(self._rows)
        if not self._holds_values(row, place):
            return False
        are_whole = len(others) >= 20 and not any(map(_has_fraction, others))
        is_mean = are_whole and _has_fraction(text)
        return not _is_value(text) or is_mean or self._is_sum(row, place)

    def _is_rare(self, place: int, text: str) -> bool:
        spelled = Spellings.of(self._table.iloc[:, place].astype("str"))
        return spelled.counts[np.array(spelled.text.to_pylist()) == text].sum() <= 1

    def subtotals_like(self, row: int) -> Iterator[int]:
        """A sheet's subtotals stand in the same column as its grand total."""
        for place, text in self.filled(row).items():
            if re.fullmatch(TOTAL, text):
                cells = self._table.iloc[:, place].astype("str").str.lower()
                is_named = cells.str.fullmatch(r".* total|sub-? ?total.*")
                for other in np.flatnonzero(is_named).tolist():
                    words = (not _is_value(t) for t in self.filled(other).values())
                    if sum(words) == 1:
                        yield other

    def adds_up(self, row: int) -> bool:
        cells = self.filled(row)
        sums = sum(
            self._is_sum(row, place) for place, text in cells.items() if _is_value(text)
        )
        is_bare = (
            all(map(_is_value, cells.values())) and len(cells) < self._table.shape[1]
        )
        return sums >= 2 or (sums == 1 and is_bare)

    def _is_sum(self, row: int, place: int) -> bool:
        cells = self._table.iloc[:, place]
        if cells.dtype.kind in "Mmb":
            return False
        # Totals in the first row are of the rows below them.
        others = self._rows[self._rows < row] if row else self._rows
        sample = _numbers(cells.iloc[[*others, row]])
        if not abs(sample[-1]) > 1.2 * np.abs(np.nan_to_num(sample[:-1])).max():
            return False
        values = np.nan_to_num(_numbers(cells.iloc[: row + 1] if row else cells))
        terms, total = np.delete(values, row), values[row]
        is_equal = np.isclose(np.sum(terms), total, rtol=1e-4, atol=0)
        return bool(is_equal and np.count_nonzero(terms) >= _FEWEST_TERMS)

    def is_lone_word(self, row: int) -> bool:
        cells = list(self.filled(row).values())
        return len(cells) == 1 and not _is_value(cells[0])

    def is_footnote(self, row: int) -> bool:
        cells = self.filled(row)
        if list(cells) != [0] or self._table.shape[1] < 3:
            return False
        is_prose = re.search(r"^\*|: |( \S+){3}", cells[0]) or self._holds_values(
            row, 0
        )
        return bool(is_prose and " " in cells[0] and self._is_unique(row, 0, cells[0]))


def _numbers(cells: pd.Series) -> np.ndarray:
    if (typed := typed_numbers(cells)) is not None:
        return np.clip(typed, -1e30, 1e30)
    spellings = Spellings.of(cells.astype("str"))
    numbers = Numbers(spellings)
    return spellings.spread(numbers.read(next(iter(numbers.support), None)), np.nan)

"""What a cell means: missing, or a category, a number or a date."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

MISSING_MARKS = ("", "?", "na", "n/a", "#n/a", "nan", "null")
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
# In RE2's syntax, which both Arrow and an export use.
SPACE_RULES = {f"[{_SPACES}]+": " ", "^ | $": ""}
_FULL_STOP_RULE = {r"([^.])\.$": r"\1"}
VALUE_RULES = {
    r"^(-?)0*(\p{Nd}+)(\.0*)?$": r"\1\2",
    "^true$": "1",
    "^false$": "0",
}
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_ISO_DATE = r"\d{4}[-/]\d\d[-/]\d\d([t ].*)?"
_EPOCH = pd.Timestamp(0, tz="UTC", unit="s")


def keys_of(values: Any, *, classes: bool = False) -> pa.Array:
    """One spelling for all that mean the same: ` Male` and `male`, `1.0` and `True`.

    Among `classes` a final full stop means nothing either: `>50K.` is `>50K`.
    """
    # In Arrow itself: pandas adds a millisecond, and takes some patterns to Python.
    text = pc.utf8_lower(pa.array(pd.Series(values).astype("str")))
    rules = SPACE_RULES | (_FULL_STOP_RULE if classes else {}) | VALUE_RULES
    for pattern, rewrite in rules.items():
        text = pc.replace_substring_regex(text, pattern, rewrite)
    return text


@dataclasses.dataclass(frozen=True)
class Levels:
    """A column as its distinct values, so that each is looked at only once.

    Attributes:
        codes: for each row, the index of its level, or -1 if it is missing.
        keys: for each level, its `keys_of` spelling.
        values: for each level, its commonest spelling in the column.
        counts: for each level, its number of rows.
    """

    codes: np.ndarray
    keys: pd.Index
    values: pd.Index
    counts: np.ndarray

    @classmethod
    def of(cls, column: pd.Series, *, classes: bool = False) -> Self:
        try:
            codes, spellings = column.factorize()
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"The cells of {column.name!r} must be single values, not lists or "
                "records. Flatten the column, or leave it out."
            ) from error
        spellings = pd.Index(np.asarray(spellings)) if _is_boxed(column) else spellings
        uses = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
        order = np.argsort(-uses, kind="stable")
        keys = keys_of(spellings, classes=classes).take(order)
        keys = pc.if_else(pc.is_in(keys, pa.array(MISSING_MARKS)), None, keys)
        merged, distinct = pd.array(keys, "str").factorize()

        level_of = np.full(len(spellings) + 1, -1, "int32")
        level_of[order] = merged
        levels, first = np.unique(merged, return_index=True)
        values = spellings[order[first[levels >= 0]]]
        counts = np.bincount(merged + 1, uses[order], len(distinct) + 1)[1:]
        return cls(level_of[codes], pd.Index(distinct), values, counts.astype(int))

    def spread(self, per_level: np.ndarray, missing: Any) -> np.ndarray:
        """For each row, its level's entry."""
        return np.append(per_level, missing)[self.codes]

    def codes_among(
        self, keys: Sequence[str], unknown: int, missing: float
    ) -> np.ndarray:
        places = pc.index_in(pa.array(self.keys), pa.array(list(keys), pa.string()))
        return self.spread(np.asarray(places.fill_null(unknown), int), missing)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """For each level, the number that it spells plainly, or NaN."""
        plain = self.keys.where(self.keys.str.fullmatch(_NUMBER))
        return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)

    @functools.cached_property
    def days(self) -> np.ndarray:
        """For each level, the ISO date that it spells as days since 1970, or NaN."""
        text = self.keys.where(self.keys.str.fullmatch(_ISO_DATE)).str.upper()
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        return days_of(pd.Series(dates))

    def in_order(self) -> Self:
        """Sorted as numbers if all are, and otherwise as text."""
        return self.sorted_by(
            self.keys if np.isnan(self.numbers).any() else self.numbers
        )

    def sorted_by(self, per_level: Any) -> Self:
        order = np.argsort(per_level)
        codes = self.spread(np.argsort(order), -1)
        return type(self)(
            codes, self.keys[order], self.values[order], self.counts[order]
        )

    def names(self) -> list:
        """`values` as plain Python objects, with no spaces round text."""
        plain = (v.item() if isinstance(v, np.generic) else v for v in self.values)
        return [v.strip() if isinstance(v, str) else v for v in plain]


def _is_boxed(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def days_of(dates: pd.Series) -> np.ndarray:
    """Days since 1970 in UTC, which dates with no time zone are taken to be in."""
    elapsed = pd.to_datetime(dates, utc=True) - _EPOCH
    return (elapsed / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def typed_numbers(column: pd.Series) -> np.ndarray | None:
    """The column as floats, if its type says that it holds numbers or durations."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    if types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    return None


def same_cells(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns are copies, but for their spelling."""
    for rows in (slice(100), slice(None)):  # Most pairs differ near the top.
        one, other = Levels.of(first.iloc[rows]), Levels.of(second.iloc[rows])
        if not np.array_equal(one.codes, other.codes_among(one.keys, -2, -1)):
            return False
    return True


def recodes(first: pd.Series, second: pd.Series) -> bool:
    """Whether each value of one column always goes with one of the other, and back.

    Values must repeat, or any two columns of measurements would.
    """
    for rows in (slice(100), slice(None)):
        one, other = (Levels.of(cells.iloc[rows]).codes for cells in (first, second))
        both = (one >= 0) & (other >= 0)
        pairs = pd.DataFrame({"one": one, "other": other})[both].drop_duplicates()
        if not (pairs.one.is_unique and pairs.other.is_unique):
            return False
    return len(pairs) > 1 and both.sum() >= max(20, 3 * len(pairs))

"""Which cells are missing, and which are spellings of the same value."""

import dataclasses
import functools
import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING_MARKS = ("", "?", "na", "n/a", "#n/a", "nan", "null")
# A rarer value may point to a person, so no file that we write holds it.
FEWEST_ROWS_TO_KEEP = 5
# Full-width and half-width forms, as East Asian keyboards type them.
USUAL_WIDTHS = {
    code: ord(usual)
    for code in range(0xFF01, 0xFFEF)
    if len(usual := unicodedata.normalize("NFKC", chr(code))) == 1
}
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
# In RE2's syntax, which both Arrow and an export use.
SPACE_RULES = {f"[{_SPACES}]+": " ", "^ | $": ""}
_CLASS_RULES = {r"([^.])\.$": r"\1", r"^(-?\d+),00?$": r"\1"}
VALUE_RULES = {
    r"^(-?)0*(\p{Nd}+)(\.0*)?$": r"\1\2",
    "^true$": "1",
    "^false$": "0",
}
PLAIN_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_MAY_FOLD = r"(?s).*[\p{M}\x{1100}-\x{11ff}\x{ff01}-\x{ffee}].*"
_WORDS_OFTEN_IN_CAPITALS = (
    "YES|NO|TRUE|FALSE|MALE|MAN|WOMAN|LOW|MED|MID|HIGH|GOOD|BAD|OK|PASS|FAIL|POS|NEG"
)


class DataWarning(UserWarning):
    """The table can be used, but perhaps not as its owner expects."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


# In Arrow itself: pandas adds a millisecond, and takes some patterns to Python.
def matches(text: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(text, f"^(?:{pattern})$")
    return np.array(found.fill_null(False), bool)


def replaced(text: pa.Array, rules: Mapping[str, str]) -> pa.Array:
    for pattern, rewrite in rules.items():
        text = pc.replace_substring_regex(text, pattern, rewrite)
    return text


def as_text(values: Any) -> pa.Array:
    text = pa.array(pd.Series(values).astype("str"))
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _tidy(values: Any, folded: bool) -> pa.Array:
    text = as_text(values)
    if folded and (is_odd := matches(text, _MAY_FOLD)).any():
        usual = [
            unicodedata.normalize("NFC", cell.translate(USUAL_WIDTHS))
            for cell in text.filter(is_odd).to_pylist()
        ]
        text = pc.replace_with_mask(text, is_odd, pa.array(usual, text.type))
    return replaced(pc.utf8_lower(text), SPACE_RULES)


def _keys(tidy: pa.Array, classes: bool) -> pa.Array:
    return replaced(tidy, (_CLASS_RULES if classes else {}) | VALUE_RULES)


def keys_of(values: Any, *, classes: bool = False) -> pa.Array:
    """One spelling for all that mean the same: ` Male` and `male`, `1.0` and `True`.

    Among `classes` a final full stop means nothing either: `>50K.` is `>50K`.
    """
    return _keys(_tidy(values, folded=True), classes)


@dataclasses.dataclass(frozen=True)
class Spellings:
    """A column as its distinct cells, so that each is looked at only once.

    Attributes:
        codes: for each row, the index of its spelling, or -1 if it is null.
        values: each spelling, as it is in the column.
        text: the same in lower case, with single spaces and, if `folded`, with accents
            composed and letters at their usual width.
        counts: each one's number of rows.
    """

    name: Any
    codes: np.ndarray
    values: pd.Index
    text: pa.Array
    counts: np.ndarray

    @classmethod
    def of(cls, column: pd.Series, *, folded: bool = True) -> Self:
        try:
            codes, values = column.factorize()
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"The cells of {column.name!r} must be single values, not lists or "
                "records. Flatten the column, or leave it out."
            ) from error
        if isinstance(values, pd.CategoricalIndex):
            values = values.categories[values.codes]
        counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        return cls(column.name, codes, values, _tidy(values, folded), counts)

    @functools.cached_property
    def is_filled(self) -> np.ndarray:
        return ~np.asarray(pc.is_in(self.text, pa.array(MISSING_MARKS)))

    def spread(self, per_spelling: np.ndarray, missing: Any) -> np.ndarray:
        """For each row, its spelling's entry."""
        return np.append(per_spelling, missing)[self.codes]

    def first(self, among: np.ndarray) -> str:
        """One of these, to show in a message."""
        return str(self.values[among.argmax()])[:40]


@dataclasses.dataclass(frozen=True)
class Levels:
    """A column as its distinct values, each of which may have several spellings.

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
    def of(
        cls,
        column: pd.Series | Spellings,
        *,
        classes: bool = False,
        missing: Collection[str] = MISSING_MARKS,
    ) -> Self:
        spelled = column if isinstance(column, Spellings) else Spellings.of(column)
        order = np.argsort(-spelled.counts, kind="stable")
        keys = _keys(spelled.text, classes).take(order)
        keys = pc.if_else(pc.is_in(keys, pa.array([*missing], pa.string())), None, keys)
        merged, distinct = pd.array(keys, "str").factorize()

        level_of = np.empty(len(order), "int32")
        level_of[order] = merged
        levels, first = np.unique(merged, return_index=True)
        values = spelled.values[order[first[levels >= 0]]]
        counts = np.bincount(level_of + 1, spelled.counts, len(distinct) + 1)[1:]
        codes = spelled.spread(level_of, np.int32(-1))
        return cls(codes, pd.Index(distinct), values, counts.astype(int))

    @classmethod
    def named(cls, column: pd.Series | Spellings) -> Self:
        """As `of`, but a name that only spells like a missing value is a level."""
        levels = cls.of(column, missing=[""])
        return levels.without({*MISSING_MARKS} - levels.marks_that_may_be_names())

    def marks_that_may_be_names(self) -> set[str]:
        """`NA` beside codes such as `EU`; `Na` or `Nan` beside other proper names."""
        is_mark = self.keys.isin(MISSING_MARKS)
        others, found = as_text(self.values[~is_mark][:1000]), set()
        others = pc.utf8_trim_whitespace(others)
        for key, value in zip(self.keys[is_mark], self.values[is_mark], strict=True):
            if str(value).strip() == "NA":
                is_alike = matches(others, r"[A-Z][A-Z0-9&/_-]{1,4}")
                is_alike &= ~matches(others, _WORDS_OFTEN_IN_CAPITALS)
            elif str(value).strip() in ("Na", "Nan"):
                is_alike = matches(others, r"\p{Lu}.*") & ~matches(others, "Yes|No")
            else:
                continue
            if 3 * is_alike.sum() >= len(others) > 0:
                found.add(key)
        return found

    def without(self, keys: Collection[str]) -> Self:
        """With those levels' rows missing."""
        return self._taken(np.flatnonzero(~self.keys.isin(keys)))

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
        plain = self.keys.where(self.keys.str.fullmatch(PLAIN_NUMBER))
        return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)

    def in_order(self) -> Self:
        """Sorted as numbers if all are, and otherwise as text."""
        return self.sorted_by(
            self.keys if np.isnan(self.numbers).any() else self.numbers
        )

    def sorted_by(self, per_level: Any) -> Self:
        return self._taken(np.argsort(per_level))

    def _taken(self, places: np.ndarray) -> Self:
        new_places = np.full(len(self.keys), -1)
        new_places[places] = np.arange(len(places))
        parts = self.keys[places], self.values[places], self.counts[places]
        return type(self)(self.spread(new_places, -1), *parts)

    def names(self) -> list:
        """`values` as plain Python objects, with no spaces round text."""
        plain = (v.item() if isinstance(v, np.generic) else v for v in self.values)
        return [v.strip() if isinstance(v, str) else v for v in plain]


def names_a_flag_of(name: str, column: pd.Series) -> bool:
    """As `sex_F` does, of a column `sex` that holds `F` or `Female`."""
    found = re.fullmatch(rf"{re.escape(str(column.name))}[\W_]+(.+)", name, re.I)
    return bool(found and Levels.of(column).keys.str.startswith(found[1].lower()).any())


def same_cells(first: pd.Series, second: pd.Series) -> bool:
    """Whether two columns are copies, but for their spelling."""
    for rows in (slice(100), slice(None)):  # Most pairs differ near the top.
        one, other = Levels.of(first.iloc[rows]), Levels.of(second.iloc[rows])
        if not np.array_equal(one.codes, other.codes_among(one.keys, -2, -1)):
            return False
    return True

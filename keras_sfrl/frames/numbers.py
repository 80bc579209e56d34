"""Numbers as people write them: with either decimal mark, grouped, or with a unit."""

import functools
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from keras_sfrl.frames.cells import PLAIN_NUMBER, Spellings, matches, replaced

MARKS = (".", ",")
CURRENCIES = tuple("$€£¥₹")
# A bare number beside one of these is on another scale.
SCALES = ("%", "k", "m", "mn", "mio", "b", "bn")
_SPACES = " \u00a0\u202f"
_CURRENCY = f"[{_SPACES}]*[$€£¥₹][{_SPACES}]*"
_GROUPING = f"{_SPACES}'’"
_SIMPLE = rf"{PLAIN_NUMBER}|[+-]?\d*,\d+(e[+-]?\d+)?"
_MAY_BE_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_BOUND = r"^[<>≤≥~]=? ?|\+$"
_MONEY = "r\\$|us\\$|usd|eur|gbp|chf|jpy|cny|inr|cad|aud"
_WORD = r"[\p{L}°][\p{L}°/.²³]{0,11}[23]?"
_UNIT_LAST = {
    rf"^({_MONEY}) ?([-\d].*)$": r"\2 \1",
    r"^(-?)([$€£¥₹]) ?(.*)$": r"\1\3 \2",
}
_AMOUNT_AND_UNIT = rf"^(?P<amount>.*?\d) ?(?P<unit>{_WORD}|{_MONEY}|[$€£¥₹])$"
_BOOLEANS = {"^true$": "1", "^false$": "0"}
_BOXED_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal")


def typed_numbers(column: pd.Series) -> np.ndarray | None:
    """The column as floats, if its type says that it holds numbers or durations."""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    is_boxed = column.dtype == object and types.infer_dtype(column) in _BOXED_NUMBERS
    if is_boxed or types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    return None


def plain_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """`1.234,5 €` as `1234.5` and `(3%)` as `-3e-2`. Missing for any other text."""
    grouping = f"[{_GROUPING}{',' if decimal == '.' else '.'}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{2,3}})*{grouping}\d{{3}})"
    fraction = rf"{re.escape(decimal)}\d+"
    number = rf"[+-]?({whole}({fraction})?|{fraction})([eE][+-]?\d+|[{_SPACES}]?%)?"
    text = text.str.replace(_CURRENCY, "", regex=True).str.replace("−", "-")
    text = text.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
    text = text.where(text.str.fullmatch(number))
    text = text.str.replace(grouping, "", regex=True).str.replace(decimal, ".")
    return text.str.replace("%", "e-2")


def _floats(text: pa.Array) -> np.ndarray:
    return np.array(pc.cast(text, pa.float64()), float)


class Numbers:
    """Every reading of a column's spellings as numbers.

    Attributes:
        by_mark: for each decimal mark, each spelling's number under it, or NaN.
        units: each spelling's unit or currency, if it has one.
        is_bound: whether it is written as a limit, like `90+` or `<5`.
    """

    def __init__(self, spellings: Spellings) -> None:
        self.spellings, text = spellings, spellings.text
        self.units = np.full(len(text), "", object)
        self.is_bound = np.zeros(len(text), bool)

        is_simple = matches(text, _SIMPLE)
        simple = pc.if_else(is_simple, text, None)
        values = _floats(pc.replace_substring(simple, ",", "."))
        may_group = matches(simple, _MAY_BE_THOUSANDS)
        thousands = np.round(1000 * np.where(may_group, values, np.nan))
        self.by_mark = {
            mark: np.where(_holds(simple, other), thousands, values)
            for mark, other in (MARKS, MARKS[::-1])
        }
        if len(rest := np.flatnonzero(~is_simple & spellings.is_filled)):
            self._take_apart(rest[matches(text.take(rest), r".*\d.*|true|false")])

    def _take_apart(self, places: np.ndarray) -> None:
        if not len(places):
            return
        text = self.spellings.text.take(places)
        bare = replaced(text, {_BOUND: ""})
        self.is_bound[places] = pc.not_equal(bare, text)
        text = replaced(bare, _BOOLEANS | _UNIT_LAST)
        parts = pc.extract_regex(text, _AMOUNT_AND_UNIT)
        amounts = pc.coalesce(pc.struct_field(parts, "amount"), text)
        units = pc.struct_field(parts, "unit").fill_null("")
        units = pc.if_else(_holds(text, "%"), "%", units)
        for mark in MARKS:
            plain = plain_numbers(pd.Series(amounts, dtype="str"), mark)
            self.by_mark[mark][places] = _floats(pa.array(plain))
        singular = replaced(units, {r"\.$": "", r"(ch)es$": r"\1", r"^(..+)s$": r"\1"})
        self.units[places] = np.where(self.is_number[places], singular, "")

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(np.fmax(*self.by_mark.values()))

    @functools.cached_property
    def is_ambiguous(self) -> np.ndarray:
        """As `1,234` is."""
        dot, comma = self.by_mark.values()
        return (dot < comma) | (dot > comma)

    @functools.cached_property
    def support(self) -> dict[str, int]:
        """For each mark that some spellings leave no doubt of, their number."""
        counts = {
            mark: int(np.sum(np.isnan(self.by_mark[other]) & self.is_number))
            for mark, other in (MARKS, MARKS[::-1])
        }
        return {mark: count for mark, count in counts.items() if count}

    def read(self, mark: str | None) -> np.ndarray:
        """For each spelling its number, with `mark` deciding where there are two."""
        either = np.fmax(*self.by_mark.values())
        return np.where(self.is_ambiguous, self.by_mark[mark or "."], either)

    @functools.cached_property
    def rows_by_unit(self) -> pd.Series:
        """The commonest first. Bare numbers have the unit ""."""
        counts, units = (
            self.spellings.counts[self.is_number],
            self.units[self.is_number],
        )
        return pd.Series(counts).groupby(units).sum().sort_values(ascending=False)

    def agree_with(self, unit: str) -> np.ndarray:
        """Which spellings are in that unit. Bare ones are, unless it scales them."""
        if not unit:
            return np.isin(self.units, ["", *CURRENCIES])
        is_unscaled = (self.read(None) == 0) | (unit not in SCALES)
        return (self.units == unit) | ((self.units == "") & is_unscaled)

    @property
    def are_dollars(self) -> bool:
        """Or other money that is written with no decimal comma."""
        is_money = np.isin(self.units[self.is_ambiguous], tuple("$£¥₹")).all()
        return bool(is_money) and not self.has_ambiguous(".")

    def looks_grouped(self, mark: str) -> bool:
        """`950` and `1.200`: a writer of decimals would put `950.000`, or `1.2`."""
        text = self.spellings.text
        marked = text.filter(self.is_ambiguous & _holds(text, mark))
        is_telling = len(marked) >= 30 or matches(marked, r".*0\D*").any()
        return bool(is_telling and matches(text, r"\D*[1-9]\d{0,2}\D*").any())

    def has_ambiguous(self, mark: str) -> bool:
        return bool((self.is_ambiguous & _holds(self.spellings.text, mark)).any())

    def undecided(self) -> ValueError:
        spellings = self.spellings
        cell = spellings.first(self.is_ambiguous)
        mark = "dot" if "." in cell else "comma"
        return ValueError(
            f"In the column {spellings.name!r}, the {mark} "
            f"of {cell!r} may mark thousands or decimals. Name the decimal mark, with "
            "--decimal ',' or --decimal '.' (`decimal` in `read_table`)."
        )


def _holds(text: pa.Array, part: str) -> np.ndarray:
    return np.array(pc.match_substring(text, part).fill_null(False), bool)

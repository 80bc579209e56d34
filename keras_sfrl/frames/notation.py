"""Numbers and dates in local notation: rewritten plainly on request, else refused."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from keras_sfrl.frames.cells import MISSING_MARKS, Levels

_SPACES = " \u00a0\u202f"
_CURRENCY = f"[{_SPACES}]*[$€£¥₹][{_SPACES}]*"
_GROUPING = f"{_SPACES}'’"
_DOTTED = r"-?\d*\.\d+"
_WIDEST = pd.Timestamp("2000-12-30 20:30:40")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
ISO_START = r"\d{4}[-/]\d\d[-/]\d\d.*"
LOCAL_DATE = (
    r"(\w+,? )?(\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    rf"|\d{{1,2}}[-. /]+{_MONTH}[-, /]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}})"
    r"([t, ].*)?"
)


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


def plain_dates(text: pd.Series, date_format: str) -> pd.Series:
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    # Or "%Y%m%d" would make the first of January of the amount 201911.
    is_short = text.str.isdigit() & (
        text.str.len() < len(_WIDEST.strftime(date_format))
    )
    return dates.mask(is_short).dt.tz_localize(None).astype("str")


def rewritten(
    text: pd.Series, decimal: str | None, date_formats: Sequence[str]
) -> pd.Series:
    """A column's distinct cells, in plain notation if most are in the given one."""
    filled = (~text.str.lower().isin(MISSING_MARKS)).sum()
    dates = pd.Series(index=text.index, dtype="str")
    for date_format in date_formats:
        dates = dates.fillna(plain_dates(text, date_format))
    if 2 * dates.count() > filled:
        return dates.fillna(text)
    if decimal is None:
        _refuse_possible_thousands(text)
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
    # One more 0 settles that this dot marks no thousands, for `refuse_thousands`.
    numbers = numbers.str.replace(r"^(-?\d{1,3}\.\d{3})$", r"\g<1>0", regex=True)
    return text if len(strays) else numbers.fillna(text)


def _refuse_possible_thousands(text: pd.Series) -> None:
    """`950` and `1.200`: a writer of decimals would have put `950.000`, or `1.2`."""
    dotted = text[text.str.fullmatch(_DOTTED)]
    is_telling = dotted.str.endswith("0").any() or len(dotted) >= 30
    if is_telling and text.str.fullmatch(r"-?\d{1,3}").any():
        refuse_thousands(dotted)


def refuse_thousands(text: pd.Series) -> None:
    """Raises if every dot in these cells could mark thousands."""
    dotted = text[text.str.fullmatch(_DOTTED)]
    if len(dotted) and dotted.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all():
        raise ValueError(
            f"In the column {text.name!r}, the dot of {dotted.iloc[0]!r} may mark "
            "thousands. If so, give --decimal ',' and if not, --decimal '.' "
            "(`decimal` in `read_table`)."
        )


def local_numbers(levels: Levels) -> np.ndarray:
    """For each level, whether it is a number, but not a plain one."""
    text = pd.Series(levels.keys).where(np.isnan(levels.numbers))
    return np.any([plain_numbers(text, mark).notna() for mark in ".,"], axis=0)


def local_dates(levels: Levels) -> np.ndarray:
    """For each level, whether it looks like a date, but not an ISO one."""
    looks_so = np.asarray(levels.keys.str.fullmatch(LOCAL_DATE), bool)
    return looks_so & ~np.asarray(levels.keys.str.fullmatch(ISO_START), bool)


def require_plain_numbers(levels: Levels, name: str) -> None:
    local = levels.values[local_numbers(levels)]
    if len(local):
        raise ValueError(
            f"The column {name!r} has numbers such as {local[0]!r}. Name the decimal "
            "mark, with --decimal ',' or --decimal '.' (`decimal` in `read_table`)."
        )


def require_plain_dates(levels: Levels, name: str) -> None:
    local = levels.values[local_dates(levels)]
    if len(local):
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(local[0], day) for day in (True, False)}
        formats = " or ".join(map(repr, sorted(guesses - {None}))) or "'%d/%m/%y'"
        raise ValueError(
            f"The column {name!r} has dates such as {local[0]!r}. Name their format, "
            f"as in --date-format {formats} (`date_format` in `read_table`)."
        )

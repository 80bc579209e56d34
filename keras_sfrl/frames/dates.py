"""Dates as people write them: in any order, with month names, and with times."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_sfrl.frames.cells import Spellings, as_text, matches, replaced

ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = pd.Timestamp(0, tz="UTC", unit="s")
_WIDEST = pd.Timestamp("2000-12-30 20:30:40")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_LATEST_MIDDLE_YEAR = 2045

# In RE2's syntax, which both Arrow and an export use.
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_GAP = "(?:st|nd|rd|th)?[-/., 年月]+"
_ISO = r"\d{4}[-/]\d\d[-/]\d\d([t ].*)?"
ISO_START = r"\d{4}[-/]\d\d[-/]\d\d.*"
HALF_DAY = r".*\d ?[ap]\.?m\.?"
LOCAL_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(?P<first>\d{{4}}|\d\d?|{_MONTH}){_GAP}(?P<second>\d\d?|{_MONTH}){_GAP}"
    r"(?P<third>\d{4}|\d\d?)[.日]?(?:[t, ]+(?P<time>.*))?"
)
# Other zones' names are not unique, so their clocks count as written.
ZONE_RULES = {
    r" ?(?:utc|gmt) ?([+-].*)$": r"\1",
    r"(:[\d.]+(?: ?[ap]m)?) [a-z]{3,4}$": r"\1",
}
_CLOCK_RULES = {
    r" ?[ap]\.?m\.?$": "",
    r"^(\d\d?)\.(\d\d)$": r"\1:\2",
    r"^(\d)(:|$)": r"0\1\2",
    "^": "1970-01-01 ",
    " $": "",
}


def days_of(dates: pd.Series) -> np.ndarray:
    """Days since 1970 in UTC, which dates with no time zone are taken to be in."""
    elapsed = pd.to_datetime(dates, utc=True) - _EPOCH
    return (elapsed / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan, copy=True)


def parsed(text: pd.Series, date_formats: Sequence[str]) -> pd.Series:
    """By the first of these `strptime` formats that fits each cell."""
    found = pd.Series(pd.NaT, text.index, "datetime64[us, UTC]")
    for each in date_formats:
        dates = pd.to_datetime(text, format=each, errors="coerce", utc=True)
        # Or "%Y%m%d" would make the first of January of the amount 201911.
        is_short = text.str.isdigit() & (text.str.len() < len(_WIDEST.strftime(each)))
        found = found.fillna(dates.mask(is_short).dt.as_unit("us"))
    return found


def _iso_days(text: pa.Array) -> np.ndarray:
    iso = pc.utf8_upper(pc.if_else(matches(text, _ISO), text, None))
    dates = pd.Series(iso, dtype="str")
    return days_of(pd.to_datetime(dates, format="ISO8601", errors="coerce", utc=True))


class Dates:
    """Every reading of a column's spellings as days since 1970.

    Args:
        middle_year: years of two digits fall within fifty of it. By default they are
            kept as close together as they can be.
        is_strict: a time with a zone's name, or with AM or PM, spoils an ISO date.

    Attributes:
        by_order: for each order of day, month and year, each spelling's day, or NaN.
    """

    def __init__(
        self,
        spellings: Spellings,
        middle_year: int | None = None,
        is_strict: bool = False,
    ) -> None:
        self.spellings, self._middle_year = spellings, middle_year
        text = spellings.text if is_strict else replaced(spellings.text, ZONE_RULES)
        iso = _iso_days(text)
        self.by_order = {order: iso.copy() for order in ORDERS}
        is_local = ~matches(text, ISO_START) | (
            matches(text, HALF_DAY) & (not is_strict)
        )
        self.is_local = is_local & matches(text, LOCAL_DATE)
        if self.is_local.any():
            self._take_apart(text.filter(self.is_local))

    def _take_apart(self, text: pa.Array) -> None:
        parts = pc.extract_regex(text, f"^{LOCAL_DATE}$")
        *fields, time = parts.flatten()
        clock = _day_fractions(time)
        has_name = ~matches(fields[0], r"\d+") | ~matches(fields[1], r"\d+")
        has_long_start = matches(fields[0], r"\d{4}")
        found = {}
        for order in ORDERS:
            day, month, year = (fields[order.index(part)] for part in "dmy")
            days = _calendar_days(self._years(year), _months(month), _whole(day, "1,2"))
            found[order] = days + clock
        found["ymd"][has_name & ~has_long_start] = np.nan  # As in Excel's 15-Jan-22.
        only_reading = functools.reduce(np.fmax, found.values())
        for order, days in found.items():
            days = np.where(has_name | has_long_start, only_reading, days)
            self.by_order[order][self.is_local] = days

    def _years(self, text: pa.Array) -> np.ndarray:
        long, short = _whole(text, "4"), _whole(text, "2")
        if np.isnan(short).all():
            return long
        middle = self._middle_year
        if middle is None:
            turn = np.angle(np.nanmean(np.exp(2j * np.pi * short / 100))) / (2 * np.pi)
            middle = (
                _LATEST_MIDDLE_YEAR - (_LATEST_MIDDLE_YEAR - round(100 * turn)) % 100
            )
        return np.fmax(long, middle - 50 + (short - middle + 50) % 100)

    @functools.cached_property
    def is_date(self) -> np.ndarray:
        return ~np.isnan(functools.reduce(np.fmax, self.by_order.values()))

    @functools.cached_property
    def is_ambiguous(self) -> np.ndarray:
        """As `01/02/2024` is."""
        readings = list(self.by_order.values())
        return np.fmin.reduce(readings) < np.fmax.reduce(readings)

    @functools.cached_property
    def fitting(self) -> list[str]:
        """The orders under which every date is one."""
        return [o for o in ORDERS if not np.isnan(self.by_order[o][self.is_date]).any()]

    @functools.cached_property
    def likely(self) -> list[str]:
        """Those, less a leading year of two digits that nothing speaks for."""
        others = [order for order in self.fitting if order != "ymd"]
        if not others or "ymd" not in self.fitting or not self.is_date.any():
            return self.fitting
        span, *spans = (
            np.ptp(self.by_order[o][self.is_date]) for o in ("ymd", *others)
        )
        return self.fitting if 3 * span < min(spans) else others

    def doubtful(self, orders: Sequence[str]) -> np.ndarray:
        """The spellings that are different days under these orders."""
        readings = [self.by_order[order] for order in orders]
        return np.fmin.reduce(readings) < np.fmax.reduce(readings)

    def read(self, order: str | None) -> np.ndarray:
        """For each spelling its day, with `order` deciding where there are several."""
        others = (self.by_order[each] for each in (order or "dmy", *ORDERS))
        return functools.reduce(lambda a, b: np.where(np.isnan(a), b, a), others)

    def undecided(self) -> ValueError:
        spellings = self.spellings
        cell = spellings.first(self.is_ambiguous)
        return ValueError(
            f"The column {spellings.name!r} has dates such as {cell!r}, whose order of "
            "day and month is not clear. Name their format, as in --date-format "
            f"{' or '.join(map(repr, _formats_like(cell)))} (`date_format` in "
            "`read_table`)."
        )


def _formats_like(cell: str) -> list[str]:
    date, _, time = cell.strip().partition(" ")
    gap = next((mark for mark in "/.-" if mark in date), "/")
    year = "%Y" if date[-4:].isdigit() else "%y"
    hour, half = ("%I", " %p") if time.lower().endswith("m") else ("%H", "")
    clock = f" {hour}:%M{':%S' * (time.count(':') > 1)}{half}" if ":" in time else ""
    return [gap.join((*start, year)) + clock for start in (("%d", "%m"), ("%m", "%d"))]


def _whole(text: pa.Array, digits: str) -> np.ndarray:
    """NaN unless it has that many digits."""
    kept = pc.if_else(matches(text, rf"\d{{{digits}}}"), text, None)
    return np.array(pc.cast(kept, pa.float64()), float)


def _months(text: pa.Array) -> np.ndarray:
    named = pc.index_in(pc.utf8_slice_codeunits(text, 0, 3), pa.array(_MONTHS))
    return np.fmax(_whole(text, "1,2"), np.array(named, float) + 1)


def _calendar_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    months = np.nan_to_num(12 * (year - 1970) + month - 1).astype(int)
    start, end = (
        (months + step).astype("datetime64[M]").astype("datetime64[D]").astype(int)
        for step in (0, 1)
    )
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1)
    return np.where(is_valid & (day <= end - start), start + day - 1, np.nan)


def _day_fractions(time: pa.Array) -> np.ndarray:
    codes, distinct = pd.array(time, "str").factorize()
    text = as_text(distinct)
    clock = _iso_days(replaced(text, _CLOCK_RULES))
    is_afternoon = matches(text, r".*p\.?m\.?")
    return np.where(matches(text, HALF_DAY), clock % 0.5 + is_afternoon / 2, clock)[
        codes
    ]

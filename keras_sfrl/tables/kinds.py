"""Whether a column holds quantities, dates, categories or identifiers."""

import functools
import re

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP, Levels, Spellings, matches
from keras_sfrl.frames.dates import Dates
from keras_sfrl.frames.notation import is_mostly
from keras_sfrl.frames.numbers import Numbers, typed_numbers
from keras_sfrl.tables.schema import BINS, MAX_CATEGORIES, Kind, LeftOut

IDENTIFIER = "an identifier"
_MOST_MIXED_UNITS = 3
_PADDED = r"0\d{2,}(\.\d+)?"
_CODE = r"[a-z]{1,3}[-.]?\d[\w.-]*|[a-z]{1,2}\d\w? \d\w+|\d{5}-\d{4}|\d+[a-df-z]\d\w*"
# Endings that measure nothing, as in 12A and 3rd.
_NO_UNITS = {*"acdefijnopqruxyz", "st", "nd", "rd", "th"}

# Of names in lower case, with a space between their words.
_ID, _NUMBER = r" ?(id|uid|key|code)", r" ?(number|num|nbr|nr|no)"
_PERSON = r"patient|customer|client|member|subject|participant|respondent|employee|user"
_OWNED = rf"{_PERSON}|person|student|account|phone|card"
_THING = r"case|order|invoice|record|store|branch|product|household"
_OF_A_PERSON = re.compile(rf"(.* )?({_OWNED}){_ID}|ssn|mrn|phone")
_OF_A_THING = re.compile(rf"(.* )?(id|({_THING}){_ID})")
# These may as well count them.
_NUMBER_OF_A_PERSON = re.compile(rf"{_PERSON}|({_OWNED}){_NUMBER}")
_NUMBER_OF_A_THING = re.compile(rf"({_THING}){_NUMBER}")
_OF_A_CODE = re.compile(
    r"(.* )?((zip|post|postal) ?(code|cd)|zip|postal|plz|fips|naics|icd|code)( ?\d+)?"
)
_OF_A_MEASURE = re.compile(r"\b(by|per|of|in|median|mean|avg|average|total|lines)\b")
_OF_A_ROW = re.compile(r"(.* )?(key|no|index)")


class Cells:
    """A column under each reading. None is made before it is needed."""

    def __init__(self, cells: pd.Series) -> None:
        self.cells, self.name = cells, cells.name

    @functools.cached_property
    def spellings(self) -> Spellings:
        return Spellings.of(self.cells)

    @functools.cached_property
    def levels(self) -> Levels:
        return Levels.named(self.spellings)

    @functools.cached_property
    def numbers(self) -> Numbers:
        return Numbers(self.spellings)

    @functools.cached_property
    def dates(self) -> Dates:
        return Dates(self.spellings)


def kind_of(column: Cells) -> Kind:
    """Raises `LeftOut` for an identifier."""
    cells = column.cells
    if cells.dtype.kind == "M":
        return "date"
    if cells.dtype.kind != "b" and (typed := typed_numbers(cells)) is not None:
        return _kind_of_numbers(column.name, typed)
    spellings, numbers = column.spellings, column.numbers
    if not is_mostly(numbers.is_number, spellings):
        return "date" if is_mostly(column.dates.is_date, spellings) else "category"
    if not matches(spellings.text, r".*\d.*").any() or _are_bands(column):
        return "category"
    if _has_many_units(numbers):
        return "category"
    values = spellings.spread(numbers.read(None), np.nan)
    kind = _kind_of_numbers(column.name, values)
    return "category" if _are_codes(numbers) else kind


def _are_bands(column: Cells) -> bool:
    """As in 0, 1, 2, 3 and "4+", or 1st, 2nd and 3rd."""
    numbers, text = column.numbers, column.spellings.text
    is_band = numbers.is_bound | (matches(text, r".*\d.*") & ~numbers.is_number)
    is_odd = is_band.any() or (numbers.units.any() and len(numbers.rows_by_unit) > 1)
    return bool(is_odd and len(column.levels.keys) <= BINS)


def _has_many_units(numbers: Numbers) -> bool:
    """As seats such as 12A do. Two or three may as well be measures: an error."""
    if not numbers.units.any():
        return False
    rows = numbers.rows_by_unit
    units = set(rows.index) - {""}
    is_odd = numbers.is_number & ~numbers.agree_with(rows.index[0])
    odd_rows = numbers.spellings.counts[is_odd].sum()
    if len(units) > _MOST_MIXED_UNITS or (len(units) > 1 and units & _NO_UNITS):
        return 2 * rows.iloc[0] < rows.sum() or odd_rows >= FEWEST_ROWS_TO_KEEP
    if odd_rows >= FEWEST_ROWS_TO_KEEP:
        name, first = numbers.spellings.name, numbers.spellings.first
        usual, other = first(numbers.is_number & ~is_odd), first(is_odd)
        raise ValueError(
            f"The column {name!r} mixes units, as in {usual!r} and {other!r}. Write it "
            f"in one or, if these are codes, give --types '{name}=category' "
            "(`column_types`)."
        )
    return False


def _are_codes(numbers: Numbers) -> bool:
    """As 02134 is, or 250.01 beside V57. A few such cells may be slips."""
    text, counts = numbers.spellings.text, numbers.spellings.counts
    rows = counts[numbers.spellings.is_filled].sum()
    do_repeat = 2 * len(text) <= rows
    if (is_padded := matches(text, _PADDED)).any():
        digits = len(text[int(is_padded.argmax())].as_py().partition(".")[0])
        is_as_wide = matches(text, rf"\d{{{digits}}}(\.\d+)?")
        are_amounts = not do_repeat and matches(text, r".*\.\d+").any()
        if counts[is_as_wide].sum() >= 0.9 * counts[numbers.is_number].sum() > 0:
            return not are_amounts
    coded = counts[matches(text, _CODE) & ~numbers.is_number].sum()
    return bool(20 * coded >= rows or (do_repeat and coded >= max(2, rows / 400)))


def _kind_of_numbers(name: str, values: np.ndarray) -> Kind:
    values = values[np.isfinite(values)]
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()
    if len(values) == 0 or (values % 1).any():
        return "category" if re.search(r"\bicd\b", words) else "number"
    distinct = len(pd.unique(values))
    if distinct <= 2:
        return "number"
    if distinct == len(values) >= 20 and (
        np.ptp(values) < 2 * distinct or _OF_A_ROW.fullmatch(words)
    ):
        raise LeftOut(f"{IDENTIFIER}: whole numbers that never repeat")
    # Counts crowd at their low end.
    is_flat = values.min() >= 1000 or 4 * np.median(values) > values.max()
    are_serial = distinct > BINS and is_flat
    if _OF_A_PERSON.fullmatch(words) or (
        are_serial and _NUMBER_OF_A_PERSON.fullmatch(words)
    ):
        raise LeftOut(f"{IDENTIFIER}, by its name")
    is_thing = _OF_A_THING.fullmatch(words) or (
        are_serial and _NUMBER_OF_A_THING.fullmatch(words)
    )
    if (is_thing and distinct > MAX_CATEGORIES) or _counts_off(values, distinct):
        raise LeftOut(f"{IDENTIFIER}: whole numbers, each of a few rows")
    is_code = _OF_A_CODE.fullmatch(words) and not _OF_A_MEASURE.search(words)
    is_too_long = 2**53 <= values.min() <= values.max() < 1e20
    return "category" if is_thing or is_code or is_too_long else "number"


def _counts_off(values: np.ndarray, distinct: int) -> bool:
    """So few measurements would leave gaps, and so large ones would spread wider."""
    has_no_gaps = distinct > MAX_CATEGORIES and distinct >= 0.99 * (np.ptp(values) + 1)
    least = 3000 if len(values) <= 3 * distinct else 1e6  # Above days and years.
    return bool(has_no_gaps and values.min() >= least)

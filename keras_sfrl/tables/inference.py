"""Decides what each column is, or why the model should not see it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns, notation
from keras_sfrl.frames.cells import Levels, recodes, same_cells, typed_numbers
from keras_sfrl.tables.schema import KINDS, LARGEST, Column, Kind, read_values, warn

BINS = 16
MAX_CATEGORIES = 100
# Beyond that many categories a rare one may be somebody's name, which is not saved.
FEWEST_ROWS_OF_A_CATEGORY = 5
MAX_COLUMNS = 5000
IDENTIFIER = "an identifier"
_CLEAR_MAJORITY = 0.8
_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0
_IDENTIFIER_NAME = re.compile(r"(^|[^a-zA-Z])(?i:id|key|no|index)$|[a-z](Id|ID)$")


class _LeftOut(Exception):
    """Its message is the reason."""


def infer_schema(
    frame: pd.DataFrame,
    labels: pd.Series,
    ignore: Sequence[str],
    column_types: Mapping[str, Kind] | None,
) -> tuple[list[Column], list[dict[str, str]]]:
    """The columns to use, and for every column its `column`, `type` and `note`."""
    ignore = columns.as_names(ignore)
    column_types = {str(k).strip(): kind for k, kind in (column_types or {}).items()}
    columns.require_columns(ignore, frame.columns, "to ignore")
    columns.require_columns(column_types, frame.columns, "to give a type")
    for name, kind in column_types.items():
        if kind not in KINDS:
            raise ValueError(
                f"The type of {name!r} must be one of {KINDS}. Received: {kind!r}"
            )
    if frame.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"A table may have {MAX_COLUMNS:,} columns. Received: {frame.shape[1]:,}"
        )

    withheld = [cells for name, cells in frame.items() if name in ignore]
    classes = Levels.of(labels, classes=True).codes
    schema, notes = [], []
    for (name, cells), repeats in zip(
        frame.items(), frame.columns.duplicated(), strict=True
    ):
        try:
            if name in ignore:
                raise _LeftOut("ignored")
            if repeats:
                raise _LeftOut("repeats an earlier column's name")
            _screen(frame, name, [] if name in column_types else withheld)
            if _is_the_label(cells, labels, classes):
                raise _LeftOut("the label")
            column, note = _describe(cells, column_types.get(name))
        except _LeftOut as reason:
            notes.append({"column": name, "type": "left out", "note": str(reason)})
        else:
            schema.append(column)
            notes.append({"column": name, "type": column.kind, "note": note})
    if not schema:
        reasons = {note["column"]: note["note"] for note in notes[:10]}
        raise ValueError(f"The table has no column to learn from: {reasons}")
    return schema, notes


def _screen(frame: pd.DataFrame, name: str, withheld: list[pd.Series]) -> None:
    """Keeps out what is ambiguous, or must not get in under another name."""
    cells, *twins = (cells for _, cells in frame[[name]].items())
    if cells.isna().all():
        raise _LeftOut("empty")
    if not all(same_cells(cells, twin) for twin in twins):
        raise _LeftOut("several different columns have this name")
    for other in withheld:
        # pandas renames the second "race" of a file to "race.1".
        is_renamed = re.fullmatch(rf"{re.escape(other.name)}\.\d+", name, re.I)
        if is_renamed or name.lower() == other.name.lower() or _copies(cells, other):
            raise _LeftOut(f"repeats the ignored column {other.name!r}")


def _copies(cells: pd.Series, ignored: pd.Series) -> bool:
    try:
        return same_cells(cells, ignored) or recodes(cells, ignored)
    except ValueError:  # An ignored column may hold anything, such as lists.
        return False


def _is_the_label(cells: pd.Series, labels: pd.Series, classes: np.ndarray) -> bool:
    """A column of the labels' name, a copy of them, or one filled in only with them."""
    if isinstance(labels.name, str) and cells.name == labels.name.strip():
        return True
    known = classes >= 0
    if same_cells(cells[known], labels[known]):
        return True
    if not recodes(cells[known], pd.Series(classes[known])):
        return False
    if not known.all() and (Levels.of(cells[~known]).codes < 0).all():
        return True
    warn(
        f"The column {cells.name!r} gives away every label. If the labels were made "
        "from it, ignore it."
    )
    return False


def _describe(cells: pd.Series, given: Kind | None) -> tuple[Column, str]:
    typed: Kind | None = "date" if cells.dtype.kind == "M" else None
    if cells.dtype.kind != "b" and typed_numbers(cells) is not None:
        typed = "number"
    if typed and given in (None, typed):
        return _describe_values(cells, typed, None, inferred=given is None)
    levels = Levels.of(cells)
    if len(levels.keys) == 0:
        raise _LeftOut("empty")
    kind = given or _kind_of(levels)
    if kind == "category":
        return _describe_categories(cells.name, levels, inferred=given is None)
    return _describe_values(cells, kind, levels, inferred=given is None)


def _kind_of(levels: Levels) -> Kind:
    """By distinct values, so that one `unknown` does not make ages categories."""
    is_number = ~np.isnan(levels.numbers)
    if len(levels.keys) <= 2 and levels.keys.isin(("0", "1")).all():
        return "number" if str(levels.values[0])[:1].isdigit() else "category"
    is_local = notation.local_numbers(levels)
    is_band = levels.keys.str.contains(r"\d") & ~is_number & ~is_local
    if len(levels.keys) <= BINS and is_band.any():
        return "category"  # As in 0, 1, 2, 3 and "4+".
    if (is_number | is_local).mean() >= _CLEAR_MAJORITY:
        return "number"
    is_date = ~np.isnan(levels.days) | notation.local_dates(levels)
    return "date" if is_date.mean() >= _CLEAR_MAJORITY else "category"


def _describe_categories(
    name: str, levels: Levels, inferred: bool
) -> tuple[Column, str]:
    distinct, has_missing = len(levels.keys), bool((levels.codes < 0).any())
    if distinct + has_missing < 2:
        raise _LeftOut("constant")
    has_unit = levels.keys.str.fullmatch(r"-?[\d.,]+ ?[^\d\s]{1,8}")
    if inferred and distinct > BINS and has_unit.mean() >= _CLEAR_MAJORITY:
        warn(
            f"The column {name!r} has cells such as {levels.values[0]!r}, which count "
            "as text. If they are numbers, remove their unit."
        )
    if inferred and distinct > max(10, 0.9 * levels.counts.sum()):
        raise _LeftOut(f"{IDENTIFIER} or free text: nearly every cell differs")
    counts = pd.Series(levels.counts, levels.keys).sort_index()
    note = f"{distinct:,} {'values' if distinct > 1 else 'value'}"
    if distinct > MAX_CATEGORIES:
        counts = counts[counts >= FEWEST_ROWS_OF_A_CATEGORY].nlargest(MAX_CATEGORIES)
        if counts.empty:
            raise _LeftOut(f"none of its {note} fills {FEWEST_ROWS_OF_A_CATEGORY} rows")
        note += f", of which the {distinct - len(counts):,} rarest count as one"
    numbers = np.sum(~np.isnan(levels.numbers))
    if numbers and distinct > 2:
        note += f"; {numbers:,} of them are numbers"
    column = Column(
        name,
        "category",
        has_missing,
        categories=sorted(counts.index),
        has_others=len(counts) < distinct,
    )
    return column, note + _missing_note((levels.codes < 0).sum())


def _describe_values(
    cells: pd.Series, kind: Kind, levels: Levels | None, inferred: bool
) -> tuple[Column, str]:
    values, strays = read_values(cells, kind, levels)
    known = values[np.abs(values) < LARGEST]
    distinct, counts = np.unique(known.astype("float32"), return_counts=True)
    missing = np.isnan(values).sum()
    if len(distinct) == 0:
        if not inferred:
            raise ValueError(f"The column {cells.name!r} has no {kind} in any cell.")
        raise _LeftOut("empty")
    if inferred and kind == "number" and _is_identifier(cells.name, known):
        raise _LeftOut(f"{IDENTIFIER}: whole numbers that never repeat")
    if len(distinct) + (missing > 0) < 2:
        raise _LeftOut("constant")

    column = Column(
        cells.name,
        kind,
        bool(missing),
        knots=_knots(distinct, counts),
        median=float(np.median(known)),
        periods=_periods(known) if kind == "date" else (),
    )
    low, high = (_show(value, kind) for value in (known.min(), known.max()))
    note = f"{low} to {high}" + _missing_note(missing)
    if len(strays):
        note += f", of which {strays.sum():,} hold other text"
    return column, note


def _is_identifier(name: str, values: np.ndarray) -> bool:
    if len(values) < 20 or (values % 1).any() or len(pd.unique(values)) < len(values):
        return False
    return np.ptp(values) < 2 * len(values) or bool(_IDENTIFIER_NAME.search(name))


def _knots(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """Quantiles, in which no one value counts for more than a bin.

    Plain quantiles would spend every bin on the nine in ten whose capital gain is 0.
    """
    if len(distinct) <= BINS + 1:
        return distinct.tolist()
    weights = np.minimum(counts, np.sort(counts)[:-BINS].sum() / 2)
    shares = np.linspace(0.005, 0.995, BINS + 1)
    knots = np.quantile(distinct, shares, weights=weights, method="inverted_cdf")
    return np.unique(knots).tolist()


def _periods(days: np.ndarray) -> list[float]:
    """The cycles that the dates span, and are fine enough to show."""
    shortest = _DAY if (days % 1).any() else _WEEK
    return [p for p in (_YEAR, _WEEK, _DAY) if shortest <= p <= np.ptp(days)]


def _show(value: Any, kind: Kind) -> str:
    if kind == "date":
        return str(np.datetime64(int(value // 1), "D"))
    return f"{value:.0f}" if 1e5 < abs(value) < 1e15 else f"{value:g}"


def _missing_note(count: int) -> str:
    return f"; {count:,} missing" if count else ""

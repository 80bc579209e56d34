"""What the model keeps of a column. None of it points to one row."""

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP, MISSING_MARKS, Levels
from keras_sfrl.frames.notation import Notation
from keras_sfrl.tables.schema import BINS, MAX_CATEGORIES, Column, Kind, LeftOut
from keras_sfrl.tables.values import LARGEST, Values

_YEAR, _WEEK, _DAY = 365.2425, 7.0, 1.0


def of_categories(name: str, levels: Levels) -> tuple[Column, str]:
    """The column, and a note on it."""
    counts = pd.Series(levels.counts, levels.keys).sort_index()
    kept = counts[counts >= FEWEST_ROWS_TO_KEEP].nlargest(MAX_CATEGORIES)
    levels = levels.without({*MISSING_MARKS} - {*kept.index})
    distinct, missing = len(levels.keys), int((levels.codes < 0).sum())
    if distinct + bool(missing) < 2:
        raise LeftOut("constant" if distinct else "empty")
    note = f"{distinct:,} {'values' if distinct > 1 else 'value'}"
    if kept.empty:
        raise LeftOut(f"none of its {note} fills {FEWEST_ROWS_TO_KEEP} rows")
    if distinct > len(kept) + 1:
        note += f", of which the {distinct - len(kept):,} rarest count as one"
    numbers = np.sum(~np.isnan(levels.numbers))
    if numbers and distinct > 2:
        note += f"; {numbers:,} of them are numbers"
    column = Column(
        name,
        "category",
        bool(missing),
        categories=sorted(kept.index),
        has_others=len(kept) < distinct,
    )
    return column, note + _missing_note(missing)


def of_values(
    name: str, kind: Kind, read: Values, notation: Notation
) -> tuple[Column, str]:
    known = np.sort(read.values[np.abs(read.values) < LARGEST]).astype("float32")
    missing = int(np.isnan(read.values).sum())
    if len(known) < FEWEST_ROWS_TO_KEEP:
        few = f"under {FEWEST_ROWS_TO_KEEP} of its cells are filled"
        raise LeftOut(few if len(known) else "empty")
    extremes = np.clip(len(known) // 10, 1, FEWEST_ROWS_TO_KEEP - 1)
    trimmed = np.clip(known, known[extremes], known[-1 - extremes])
    if trimmed[0] == trimmed[-1] and not missing:
        but = "" if known[0] == known[-1] else ", but for a few rows"
        raise LeftOut(f"constant{but}")

    edges = _quantiles(trimmed)
    knots = np.unique([_blurred(edge, edges, known) for edge in edges]).tolist()
    column = Column(
        name,
        kind,
        bool(missing),
        knots=knots,
        median=_blurred(np.median(known), edges, known),
        periods=_periods(read.values[~np.isnan(read.values)]) if kind == "date" else (),
        notation=notation,
    )
    note = f"{_show(knots[0], kind)} to {_show(knots[-1], kind)}"
    note += f" {notation.unit}" * (notation.unit not in ("", "%"))
    note += _missing_note(missing)
    if len(read.strays):
        note += f", of which {read.strays.sum():,} hold other text"
    return column, note


def _quantiles(values: np.ndarray) -> np.ndarray:
    """No one value counts for more than a bin.

    Plain quantiles would spend every bin on the nine in ten whose capital gain is 0.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= BINS + 1:
        return distinct
    weights = np.minimum(counts, np.sort(counts)[:-BINS].sum() / 2)
    shares = np.linspace(0.005, 0.995, BINS + 1)
    knots = np.quantile(distinct, shares, weights=weights, method="inverted_cdf")
    return np.unique(knots)


def _blurred(value: np.floating, edges: np.ndarray, known: np.ndarray) -> float:
    """Unless many rows share it, as round a number as its bins allow."""
    rows = np.searchsorted(known, value, "right") - np.searchsorted(known, value)
    if rows >= FEWEST_ROWS_TO_KEEP:
        return float(value)
    if len(edges) < 2:
        return float(f"{value:.2g}")
    bins = np.diff(edges.astype(float))
    places = [np.searchsorted(edges, value, side) - 1 for side in ("left", "right")]
    step = 10 ** np.floor(np.log10(bins.take(places, mode="clip").min() / 2))
    inward = np.ceil if value <= edges[0] else np.floor
    rounded = (np.round if edges[0] < value < edges[-1] else inward)(
        float(value) / step
    )
    return float(np.float32(rounded * step))


def _periods(days: np.ndarray) -> list[float]:
    """The cycles that the dates span, and are fine enough to show."""
    shortest = _DAY if (days % 1).any() else _WEEK
    return [p for p in (_YEAR, _WEEK, _DAY) if shortest <= p <= np.ptp(days)]


def _show(value: float, kind: Kind) -> str:
    if kind == "date":
        return str(np.datetime64(int(value // 1), "D"))
    return f"{value:.0f}" if 1e5 < abs(value) < 1e15 else f"{value:g}"


def _missing_note(count: int) -> str:
    return f"; {count:,} missing" if count else ""

"""Confidence intervals for rates, and for what is derived from several rates.

A bootstrap of a gap between groups excludes zero even for a fair model. So gaps and
minima get their intervals from intervals of the rates that all hold at once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

ALPHA = 0.05


class Estimate(NamedTuple):
    """A value and its 95% interval, or arrays of them. NaN where undefined."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def is_defined(self) -> bool:
        return not np.isnan(self).any()

    def at(self, index: Any) -> "Estimate":
        return Estimate._make(part[index] for part in self)

    def reduced(self, function: np.ufunc) -> "Estimate":
        """Valid for any function that rises with each of its arguments."""
        return Estimate._make(function.reduce(part, axis=None) for part in self)

    def to_dict(self) -> dict[str, float | None]:
        parts = self._asdict().items()
        return {name: None if np.isnan(part) else float(part) for name, part in parts}


def rates(
    hits: np.ndarray,
    rows: np.ndarray,
    effects: np.ndarray | float = 1,
    *,
    together: bool = False,
) -> Estimate:
    """`hits / rows`, with Clopper-Pearson intervals, which hold for any few rows.

    Where people repeat, an interval is that of `effects` times fewer rows.
    With `together`, Bonferroni's correction makes all the intervals hold at once.
    """
    hits, rows = np.broadcast_arrays(hits, rows)
    tail = ALPHA / 2 / (max(1, int(np.count_nonzero(rows))) if together else 1)
    value = hits / np.where(rows > 0, rows, 1)
    hits, misses = hits / effects, np.maximum(rows - hits, 0) / effects
    low = np.where(hits > 0, special.betaincinv(hits, misses + 1, tail), 0)
    high = np.where(misses > 0, special.betaincinv(hits + 1, misses, 1 - tail), 1)
    parts = value, low, high
    return Estimate._make(np.where(rows > 0, part, np.nan) for part in parts)


def gaps(by_group: Estimate) -> Estimate:
    """The largest rate less the smallest, along the first axis.

    A gap is undefined if any group's rate is, or if there is only one group.
    """
    value, low, high = by_group
    if len(value) < 2:
        return Estimate._make(np.full((3, *value.shape[1:]), np.nan))
    # The widest gap pairs each group's top with the lowest bottom of any other group.
    lowest, second_lowest = np.sort(low, axis=0)[:2]
    widest = high - np.where(low == lowest, second_lowest, lowest)
    return Estimate(
        np.ptp(value, axis=0),
        np.maximum(low.max(axis=0) - high.min(axis=0), 0),
        widest.max(axis=0),
    )


def ratios(by_group: Estimate) -> Estimate:
    """The smallest rate over the largest, as `gaps`. It is undefined if all are 0."""
    value, low, high = by_group
    if len(value) < 2:
        return gaps(by_group)
    pairs = (value, value), (low, high), (high, low)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = [np.minimum(a.min(axis=0) / b.max(axis=0), 1) for a, b in pairs]
    return Estimate._make(np.where(np.isnan(found[0]), np.nan, found))


def as_columns(estimates: Mapping[str, Estimate]) -> dict[str, np.ndarray]:
    """All the values first, and then each `<name>_low` and `<name>_high`."""
    table = {name: estimate.value for name, estimate in estimates.items()}
    for name, estimate in estimates.items():
        table |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return table

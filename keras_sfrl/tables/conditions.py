"""Conditions on one column, such as `age >= 60`, and the rows that meet each."""

import keyword
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels
from keras_sfrl.tables.schema import MISSING, Column

_ROWS_TO_SPELL_FROM = 20_000
_MOST_TRAITS, _LEAST_CONTRAST = 3, 0.2


class Condition(NamedTuple):
    """`accepts` has a flag for each bin of the column at `place`."""

    place: int
    accepts: np.ndarray
    operator: str
    value: str | float | None


class Conditions:
    """Every one that a schema allows. None names what the schema does not keep.

    A column's bins are its categories and then the rest, or the spans between knots.
    The last bin holds missing cells.

    Args:
        frame: shows how the categories are spelled.
    """

    def __init__(self, schema: Sequence[Column], frame: pd.DataFrame) -> None:
        self._schema, self._frame = schema, frame
        self.all = [c for place, col in enumerate(schema) for c in _of(place, col)]
        self._starts = np.cumsum([0, *map(_bin_count, schema)])
        bins = [self._starts[c.place] + np.flatnonzero(c.accepts) for c in self.all]
        ends = np.cumsum([0, *map(len, bins)])
        self._accepted = sparse.csr_array(
            (np.ones(ends[-1], "float32"), np.concatenate(bins), ends),
            (len(bins), self._starts[-1]),
        )

    def binned(self, matrix: np.ndarray) -> np.ndarray:
        """For the output of `to_matrix`, each cell's bin, by column and then row."""
        bins = np.empty(matrix.shape[::-1], "uint8")
        for place, (cells, column) in enumerate(
            zip(matrix.T, self._schema, strict=True)
        ):
            if column.kind == "category":
                bins[place] = np.where(cells < 0, len(column.categories), cells)
            else:
                knots = np.array(column.knots, "float32")
                bins[place] = np.searchsorted(knots, cells, "right")
            bins[place, cells == MISSING] = _bin_count(column) - 1
        return bins

    def meet(self, rule: Sequence[int], bins: np.ndarray) -> np.ndarray:
        """Whether each row meets all of those conditions."""
        found = np.ones(bins.shape[1], bool)
        for condition in (self.all[number] for number in rule):
            found &= condition.accepts[bins[condition.place]]
        return found

    def sums(self, bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of each column of `weights`, over the rows that meet each condition."""
        places = (bins.T + self._starts[:-1]).ravel()
        ends = np.arange(bins.shape[1] + 1) * len(bins)
        flags = sparse.csc_array(
            (np.ones(len(places), "float32"), places, ends),
            (self._starts[-1], bins.shape[1]),
        )
        return self._accepted @ (flags @ np.ascontiguousarray(weights, "float32"))

    def text(self, rule: Sequence[int]) -> str:
        """As `DataFrame.query` would have it."""
        return " and ".join(self._text(self.all[number]) for number in sorted(rule))

    def _text(self, condition: Condition) -> str:
        column, value = self._schema[condition.place], condition.value
        is_plain = column.name.isidentifier() and not keyword.iskeyword(column.name)
        name = column.name if is_plain else f"`{column.name}`"
        if value is None:
            return f"{name}.isna()"
        if isinstance(value, str):
            shown = repr(self._spelled(column, value))
        elif column.kind == "date":
            moment = np.datetime64(round(value * 24 * 60), "m")
            shown = repr(str(moment).removesuffix("T00:00"))
        else:
            shown = np.format_float_positional(np.float32(value), trim="-")
        return f"{name} {condition.operator} {shown}"

    def _spelled(self, column: Column, key: str) -> object:
        cells = columns.column(self._frame, column.name, "")
        levels = Levels.of(cells.iloc[:: -(-len(cells) // _ROWS_TO_SPELL_FROM)])
        return dict(zip(levels.keys, levels.names(), strict=True)).get(key, key)

    def traits(self, matrix: np.ndarray, group: np.ndarray) -> list[list[str]]:
        """For each group, the few that it meets far more often than the rest do."""
        flags = np.eye(group.max() + 1)[group]
        met, sizes = self.sums(self.binned(matrix), flags), flags.sum(axis=0)
        within = met / sizes
        others = (met.sum(axis=1, keepdims=True) - met) / np.maximum(
            len(group) - sizes, 1
        )
        found = []
        for own, rest in zip(within.T, others.T, strict=True):
            contrast = pd.Series(own - rest)
            best = contrast.groupby([c.place for c in self.all]).idxmax()
            clear = contrast[best].nlargest(_MOST_TRAITS)
            found.append(
                [
                    f"{self.text([n])} in {own[n]:.0%}, against {rest[n]:.0%} of the "
                    "rest"
                    for n in clear.index[(clear >= _LEAST_CONTRAST) & (len(sizes) > 1)]
                ]
            )
        return found


def _bin_count(column: Column) -> int:
    return len(column.categories if column.kind == "category" else column.knots) + 2


def _of(place: int, column: Column) -> Iterator[Condition]:
    bins = np.arange(_bin_count(column))
    is_missing = bins == bins[-1]
    is_pair = len(column.categories) + column.has_others + column.has_missing == 2
    for number, key in enumerate(column.categories):
        yield Condition(place, bins == number, "==", key)
        if not is_pair or column.has_others:
            yield Condition(place, bins != number, "!=", key)
    for number, knot in enumerate(column.knots):
        yield Condition(place, (bins > number) & ~is_missing, ">=", knot)
        yield Condition(place, bins <= number, "<", knot)
    if column.has_missing:
        yield Condition(place, is_missing, "", None)

"""The part that each row plays in training."""

import difflib
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from keras_sfrl._types import Matrix
from keras_sfrl.classifier.folds import stratified_folds
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP, Levels, warn
from keras_sfrl.frames.classes import Classes, read_classes, undecided_label
from keras_sfrl.frames.stray_rows import TOTAL
from keras_sfrl.method.networks import Labeled
from keras_sfrl.people import representatives, with_their_others
from keras_sfrl.streams.sources import Selection

FEWEST_LABELED_ROWS = 10
_SMALLEST_SHARE = 0.02
_ENOUGH_TO_HOLD, _MOST_NUMBERS_TO_HOLD = 5000, 4_000_000


def training_classes(labels: pd.Series, classes: Classes, unlabeled: Any) -> Levels:
    """The classes of the labels, once they are seen to be enough to train on."""
    levels = read_classes(labels, "The labels", classes, unlabeled)
    names, rows = levels.names(), levels.counts.sum()
    if len(names) < 2:
        raise ValueError(
            f"The labels must name at least two classes, and not one class or "
            f"none. Received: {names}"
        )
    if rows < FEWEST_LABELED_ROWS:
        raise ValueError(
            f"At least {FEWEST_LABELED_ROWS} rows must have a label. Received: {rows}"
        )
    if 2 * len(names) > rows:
        raise ValueError(
            "The labels must be classes, not measurements, continuous scores or "
            f"identifiers. Received: {len(names):,} values in {rows:,} rows, such as "
            f"{names[:3]}"
        )
    if classes is None:
        _question_rare_labels(levels)
    return levels


def _question_rare_labels(levels: Levels) -> None:
    """A slip or a remark is no class, and a class's name is saved with the model."""
    is_rare = levels.counts < FEWEST_ROWS_TO_KEEP
    common = levels.keys[~is_rare].tolist()
    if len(common) < 2:
        return
    for place in np.flatnonzero(is_rare & np.isnan(levels.numbers)):
        key, name = levels.keys[place], levels.names()[place]
        is_slip = not re.search(r"\d", key) and any(
            other.startswith(key) or _is_nearly(key, other) for other in common
        )
        is_remark = key.count(" ") > 1 + max(other.count(" ") for other in common)
        is_stray = levels.counts[place] < _SMALLEST_SHARE * levels.counts.sum()
        if is_slip or is_remark or is_stray or re.fullmatch(TOTAL, key):
            raise undecided_label(name, levels)
        warn(f"The class {name!r} has under {FEWEST_ROWS_TO_KEEP} labeled rows.")


def _is_nearly(key: str, other: str) -> bool:
    is_shuffled = sorted(key) == sorted(other)
    return is_shuffled or difflib.SequenceMatcher(None, key, other).ratio() >= 0.8


def held_share(share: float, inputs: Matrix, classes: np.ndarray) -> float:
    """`share`, or less of very many wide rows, since held ones stay in memory."""
    most = max(_ENOUGH_TO_HOLD, _MOST_NUMBERS_TO_HOLD // math.prod(inputs.shape[1:]))
    return float(min(share, most / max(1, int(np.sum(classes >= 0)))))


class Rows(NamedTuple):
    """
    Attributes:
        inputs: a `Reader`'s matrix.
        classes: each row's class index, or -1 if it has no label.
        is_held: whether the row is held back, to stop and to calibrate on. The rest of
            a held person's rows are too, with or without a label.
    """

    inputs: Matrix
    classes: np.ndarray
    is_held: np.ndarray
    sampling: Sampling

    @classmethod
    def split(
        cls,
        inputs: Matrix,
        classes: np.ndarray,
        share: float,
        seed: int,
        sampling: Sampling | None = None,
    ) -> Self:
        """Holds back that share of each class, but never the whole of one."""
        sampling = sampling or Sampling.plain(len(classes))
        classes = np.where(sampling.weights > 0, classes, -1)
        people, drawn = sampling.people, sampling.drawn(classes)
        order = np.random.default_rng(seed).permutation(representatives(people, drawn))
        if len(order) < FEWEST_LABELED_ROWS:
            kind = " that was not picked" if sampling.is_picked.any() else ""
            raise ValueError(
                f"At least {FEWEST_LABELED_ROWS} people must have a label{kind}. "
                f"Received: {len(order)}"
            )
        held = [
            order[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]]
            for rows in pd.Series(order).groupby(classes[order]).indices.values()
        ]
        is_held = with_their_others(np.concatenate(held), people, len(classes))
        if not is_held.any():
            raise ValueError(
                "Each class has only one person, so none can be held back."
            )
        mean = sampling.weights[classes >= 0].mean()
        scaled = sampling._replace(weights=(sampling.weights / mean).astype("float32"))
        return cls(inputs, classes, is_held, scaled)

    def take(
        self, rows: np.ndarray, classes: np.ndarray, share: float, seed: int
    ) -> Self:
        """Those rows with those classes, split anew."""
        inputs, sampling = Selection(self.inputs, rows), self.sampling.take(rows)
        return self.split(inputs, classes[rows], share, seed, sampling)

    def folds(self, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows to train on, and those labeled at random to test on."""
        drawn, rng = self.sampling.drawn(self.classes), np.random.RandomState(seed)
        with warnings.catch_warnings(action="ignore"):  # Of a class that few rows have.
            return iter([*stratified_folds(drawn, self.sampling.people, count, rng)])

    @property
    def is_trained(self) -> np.ndarray:
        return (self.classes >= 0) & ~self.is_held

    @property
    def is_judged(self) -> np.ndarray:
        return (self.sampling.drawn(self.classes) >= 0) & self.is_held

    @property
    def labeled(self) -> Labeled:
        rows = np.flatnonzero(self.is_trained)
        return Labeled(Selection(self.inputs, rows), *self._targets(rows))

    @property
    def held(self) -> Labeled:
        rows = np.flatnonzero(self.is_judged)
        return Labeled(self.inputs[rows], *self._targets(rows))

    def _targets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.classes[rows], self.sampling.weights[rows]

    def unlabeled(self, batch_size: int) -> Matrix:
        """Whole batches, as a shorter last one would be compiled anew.

        Labeled rows count too, so that examples with every label can be trained on.
        """
        rows = np.flatnonzero(~self.is_held)
        repeats = -len(rows) % min(batch_size, len(rows))
        evenly = np.linspace(0, len(rows), repeats, endpoint=False, dtype=int)
        return Selection(self.inputs, np.append(rows, rows[evenly]))

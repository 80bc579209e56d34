"""The part that each row plays in training."""

import difflib
import re
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP, Levels, warn
from keras_sfrl.frames.classes import Classes, read_classes, undecided_label
from keras_sfrl.frames.stray_rows import TOTAL

FEWEST_LABELED_ROWS = 10
_SMALLEST_SHARE = 0.02


def training_classes(labels: pd.Series, classes: Classes, unlabeled: Any) -> Levels:
    """The classes of the labels, once they are seen to be enough to train on."""
    levels = read_classes(labels, "The labels", classes, unlabeled)
    names, rows = levels.names(), levels.counts.sum()
    if len(names) < 2:
        raise ValueError(
            f"The labels must name at least two classes. Received: only {names}"
        )
    if rows < FEWEST_LABELED_ROWS:
        raise ValueError(
            f"At least {FEWEST_LABELED_ROWS} rows must have a label. Received: {rows}"
        )
    if 2 * len(names) > rows:
        raise ValueError(
            "The labels must be classes, not measurements or identifiers. "
            f"Received: {len(names):,} values in {rows:,} rows, such as {names[:3]}"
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


class Rows(NamedTuple):
    """
    Attributes:
        inputs: a `Reader`'s matrix.
        classes: each row's class index, or -1 if it has no label.
        is_held: whether the row is held back, to stop and to calibrate on.
    """

    inputs: np.ndarray
    classes: np.ndarray
    is_held: np.ndarray

    @classmethod
    def split(
        cls, inputs: np.ndarray, classes: np.ndarray, share: float, seed: int
    ) -> Self:
        """Holds back that share of each class, but never the whole of one."""
        order = np.random.default_rng(seed).permutation(np.flatnonzero(classes >= 0))
        is_held = np.zeros(len(classes), bool)
        for rows in pd.Series(order).groupby(classes[order]).indices.values():
            count = min(max(1, round(share * len(rows))), len(rows) - 1)
            is_held[order[rows[:count]]] = True
        return cls(inputs, classes, is_held)

    @property
    def is_trained(self) -> np.ndarray:
        return (self.classes >= 0) & ~self.is_held

    @property
    def labeled(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[self.is_trained], self.classes[self.is_trained]

    @property
    def held(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs[self.is_held], self.classes[self.is_held]

    def unlabeled(self, batch_size: int) -> np.ndarray:
        """Whole batches, as a shorter last one would be compiled anew.

        Labeled rows count too, so that a table with every label can be trained on.
        """
        rows = np.flatnonzero(~self.is_held)
        repeats = -len(rows) % min(batch_size, len(rows))
        evenly = np.linspace(0, len(rows), repeats, endpoint=False, dtype=int)
        return self.inputs[np.append(rows, rows[evenly])]

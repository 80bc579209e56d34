"""The part that each row plays in training."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.classes import read_classes
from keras_sfrl.tables.schema import warn

FEWEST_LABELED_ROWS = 10
_MAY_MEAN_UNLABELED = (
    "-1",
    "-",
    "none",
    "unknown",
    "missing",
    "unlabeled",
    "unlabelled",
)


def training_classes(labels: pd.Series) -> Levels:
    """The classes of the labels, once they are seen to be enough to train on."""
    levels = read_classes(labels, "The labels")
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
    most = levels.counts.argmax()
    if len(names) > 2 and levels.keys[most] in _MAY_MEAN_UNLABELED:
        warn(
            f"The commonest label is {names[most]!r}, which counts as a class. To mark "
            "those rows as unlabeled, make their labels missing."
        )
    return levels


class Rows(NamedTuple):
    """
    Attributes:
        inputs: the output of `to_matrix`.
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

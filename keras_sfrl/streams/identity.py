"""Tells the data of one run from that of another, however it is shuffled or mapped."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_sfrl._types import Nested
from keras_sfrl.fingerprints import row_prints
from keras_sfrl.method.networks import Labeled
from keras_sfrl.streams import sources
from keras_sfrl.streams.labeled import classes_of
from keras_sfrl.streams.labeled_set import LabeledSet

_DRAWS, _STANDARD_ERRORS = 8, 10
_MOST_CLASSES, _STRIPS = 8, 4
_SAMPLE_ROWS, _MOST_ROWS_TO_SEARCH = 64, 2_000_000


class DataIdentity:
    """
    Args:
        unlabeled: as `fit` got it, or None if each process has its own.
        first_batch: of those rows, if they are a stream.
    """

    def __init__(
        self, labeled: LabeledSet, unlabeled: Any, first_batch: Nested
    ) -> None:
        self._labeled, self._unlabeled = labeled, unlabeled
        self._first_batch = first_batch

    def describe(self) -> dict[str, Any]:
        """In JSON's types."""
        found: dict[str, Any] = {"labeled": self._describe_labeled()}
        if self._first_batch is not None:
            found["unlabeled"] = {"sample": self._sample().tolist()}
        elif self._unlabeled is not None:
            arrays = sources.as_arrays(self._unlabeled, "unlabeled")
            found["unlabeled"] = {"sum": _checksum(arrays)}
        return found

    def differing(self, saved: dict[str, Any], own: dict[str, Any]) -> str | None:
        """The name of a part that is not as in another run's description."""
        for name in sorted(saved.keys() & own.keys()):
            then, now = saved[name], own[name]
            if "sum" in then and "sum" in now:
                is_same = then["sum"] == now["sum"]
            elif "draws" in then and "draws" in now:
                is_same = _are_alike(then["draws"], now["draws"])
            elif "sample" in then and "sample" in now:
                is_same = self._may_hold(np.array(then["sample"], "uint64"))
            else:
                is_same = False
            if not is_same:
                return name
        return None

    def _describe_labeled(self) -> dict[str, Any]:
        if self._labeled.varies:
            draws = (self._labeled.draw_whole() for _ in range(_DRAWS))
            return {"draws": list(map(_statistics, draws))}
        rows = self._labeled.whole
        # With draws too: a stream that varies may have repeated itself by chance.
        return {
            "sum": _checksum((rows.x, classes_of(rows), rows.weights)),
            "draws": [_statistics(rows)] * _DRAWS,
        }

    def _sample(self) -> np.ndarray:
        rows = sources.take_rows(self._first_batch, slice(_SAMPLE_ROWS))
        return row_prints(tree.flatten(rows))

    def _may_hold(self, theirs: np.ndarray) -> bool:
        """A stream that does not repeat its own rows cannot be told from another."""
        source = self._unlabeled
        if isinstance(source, Iterator) or sources.Stream.is_endless(source):
            return True
        own, rows = self._sample(), 0
        for batch in sources.Stream(source, "unlabeled").one_pass():
            prints = row_prints(tree.flatten(batch))
            theirs, own = (part[~np.isin(part, prints)] for part in (theirs, own))
            rows += len(prints)
            if len(theirs) == 0 or rows > _MOST_ROWS_TO_SEARCH:
                return True
        return len(own) > 0 or 2 * len(theirs) < len(self._sample())


def _checksum(arrays: Nested) -> str:
    return str(row_prints(tree.flatten(arrays)).sum())


def _statistics(rows: Labeled) -> list[float]:
    """For each class, its weight, and its sum in each strip of the inputs."""
    flat = (part.reshape(len(part), -1) for part in tree.flatten(rows.x))
    strips = itertools.chain(*(np.array_split(part, _STRIPS, axis=1) for part in flat))
    columns = [rows.weights, *(strip.sum(axis=1, dtype=float) for strip in strips)]
    classes = classes_of(rows) % _MOST_CLASSES
    return np.ravel([np.bincount(classes, c, _MOST_CLASSES) for c in columns]).tolist()


def _are_alike(first: list, second: list) -> bool:
    if np.shape(first) != np.shape(second):
        return False
    means, variances = (f([first, second], axis=1) for f in (np.mean, np.var))
    noise = np.sqrt(variances.sum(axis=0) / (_DRAWS - 1))
    return np.allclose(means[0], means[1], rtol=1e-5, atol=_STANDARD_ERRORS * noise)

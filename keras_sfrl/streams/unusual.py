"""Finds the labeled images that are unlike their class, so that they count for more.

A small group often looks different, and has too few labels to be learned from equally.
"""

import numpy as np
from scipy import stats

from keras_sfrl._types import Nested

_SIDE, _ROWS_AT_ONCE = 32, 1024
_FEWEST_ROWS = 20
# In robust deviations past a class's median distance: where repeats start, and peak.
_UNUSUAL, _MOST_UNUSUAL = 2.0, 10.0
_MOST_REPEATS = 19
_MOST_ADDED = 1.0  # Wrong labels look unusual too, and must not take over.


def copies_in_a_pass(images: Nested, classes: np.ndarray) -> np.ndarray | None:
    """How often each is drawn, by the angle of its pixels to its class's mean.

    None for any input but one array of images, whose values could be on any scales.
    """
    if getattr(images, "ndim", 0) != 4:
        return None
    starts = range(0, len(images), _ROWS_AT_ONCE)
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in starts]
    center = sum(_coarse(images[part]).sum(axis=0) for part in parts) / len(images)

    def directions(part: slice) -> np.ndarray:
        offsets = _coarse(images[part]) - center
        return offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-12)

    sizes = np.bincount(classes)
    flags = (classes[part] == np.arange(len(sizes))[:, None] for part in parts)
    sums = sum(f @ directions(part) for f, part in zip(flags, parts, strict=True))
    means = sums / np.maximum(sizes, 1)[:, None]
    distances = np.concatenate(
        [np.square(directions(p) - means[classes[p]]).sum(axis=1) for p in parts]
    )
    return 1 + _repeats(distances, classes, sizes >= _FEWEST_ROWS)


def _coarse(images: np.ndarray) -> np.ndarray:
    down, across = (-(-side // _SIDE) for side in images.shape[1:3])
    return images[:, ::down, ::across].reshape(len(images), -1).astype("float32")


def _repeats(
    distances: np.ndarray, classes: np.ndarray, is_judged: np.ndarray
) -> np.ndarray:
    is_counted = is_judged[classes]
    if not is_counted.any():
        return np.zeros(len(classes), int)
    medians = np.ones(len(is_judged))
    for label in np.flatnonzero(is_judged):
        medians[label] = np.median(distances[classes == label]) + 1e-6
    excess = np.where(is_counted, distances / medians[classes] - 1, 0)
    spread = stats.median_abs_deviation(excess[is_counted], scale="normal") + 1e-3
    repeats = np.interp(excess / spread, [_UNUSUAL, _MOST_UNUSUAL], [0, _MOST_REPEATS])
    allowed = _MOST_ADDED * len(classes) / max(repeats.sum(), 1)
    return np.round(repeats * min(1, allowed)).astype(int)

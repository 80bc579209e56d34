"""The images that a layer expects, checked against the data."""

from typing import Any

import keras
import numpy as np

from keras_sfrl import checks
from keras_sfrl.backends.keras_internals import is_tf_dataset
from keras_sfrl.streams import sources

ValueRange = tuple[float, float]
_SAMPLE_ROWS = 256
_OVERSHOOT = 0.25  # Bicubic resizing goes somewhat past black and white.


class ReadsPixels(keras.layers.Layer):
    """If it comes first, the model refuses images that belie its `value_range`."""

    value_range: Any


def checked_range(pair: Any) -> ValueRange:
    if np.shape(pair) != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
        raise checks.refuse("value_range", "the values of black and white", pair)
    return float(pair[0]), float(pair[1])


def declared_range(layer: keras.Layer) -> ValueRange | None:
    """That of the first layer which the input meets."""
    while isinstance(layer, keras.Model):
        inner = (x for x in layer.layers if not isinstance(x, keras.layers.InputLayer))
        layer = next(inner, None)
    return layer.value_range if isinstance(layer, ReadsPixels) else None


def require_expected_images(layer: keras.Layer, images: Any, name: str) -> None:
    """Judges by a sample, and lets pass what a dark image could be."""
    declared = declared_range(layer)
    if declared is None or (sample := _sample(images)).size == 0:
        return
    shape = getattr(layer, "input_shape", sample.shape)[1:]
    if any(a not in (None, b) for a, b in zip(shape, sample.shape[1:], strict=True)):
        raise ValueError(
            f"The images in `{name}` have the height, width and channels "
            f"{sample.shape[1:]}, but {layer.name!r} was built for {tuple(shape)}."
        )
    (black, white), low, high = declared, float(sample.min()), float(sample.max())
    margin = _OVERSHOOT * (white - black)
    is_outside = low < black - margin or high > white + margin
    is_scaled_down = 50 * high < white and (sample % 1).any()
    if is_outside or is_scaled_down:
        raise ValueError(
            f"The images in `{name}` have values from {low:.3g} to {high:.3g}, but "
            f"{layer.name!r} has value_range=({black:g}, {white:g}). Give it the "
            "images' range, or scale them to its own."
        )


def _sample(data: Any) -> np.ndarray:
    """Of an array, a pair or a sized dataset. Other streams may not bear a look."""
    if is_tf_dataset(data) and data.cardinality() > 0:
        data = next(data.as_numpy_iterator())
    images = data[0] if isinstance(data, tuple) else data
    if getattr(images, "ndim", 0) != 4:
        return np.empty(0)
    return sources.as_arrays(images[:: max(1, len(images) // _SAMPLE_ROWS)], "x")


def require_alike(labeled: Any, unlabeled: Any) -> None:
    """Catches images of which only one stream was divided by 255."""
    if getattr(labeled, "ndim", 0) == 4:
        peaks = [
            np.abs(x[:_SAMPLE_ROWS], dtype=float).max() for x in (labeled, unlabeled)
        ]
        if 0 < 50 * min(peaks) < max(peaks):
            raise ValueError(
                "`labeled` and `unlabeled` must have the same value range. "
                "Received: values up to {:.3g} and up to {:.3g}".format(*peaks)
            )

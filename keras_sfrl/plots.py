"""Pictures of training. Each function returns a Matplotlib figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import ops
from matplotlib.figure import Figure

from keras_sfrl import checks
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.streams import sources

__all__ = ["curves", "views", "weighted_images"]

_MOST_IMAGES_TO_WEIGH = 1024
_CURVES = (
    "top_k_loss",
    "contrastive_loss",
    "accuracy",
    "kept_views",
    "worst_class_accuracy",
    "audit_worst_group_accuracy",
)


def views(
    augmenter: keras.Layer, images: Any, *, count: int = 8, draws: int = 4
) -> Figure:
    """The first `count` images, and below each some of its views. Each should still
    show its class.

    Args:
        images: an array, or a stream of batches.
    """
    checks.whole_number("draws", draws, least=1)
    images = _first(images, count)
    drawn = (augmenter(images, training=True) for _ in range(draws))
    rows = [images, *map(ops.convert_to_numpy, drawn)]
    return _grid(rows, ["image", *["view"] * draws], like=images)


def weighted_images(
    model: FairContrastiveModel,
    images: Any,
    labeled: Any,
    *,
    count: int = 10,
    batch_size: int = 64,
) -> Figure:
    """Of the first 1,024 unlabeled images, those with the most and the least weight.

    Args:
        images, labeled: as `fit` took them.
    """
    checks.whole_number("count", count, least=1)
    images = _first(images, _MOST_IMAGES_TO_WEIGH)
    weights = model.example_weights(images, labeled, batch_size=batch_size, draws=8)
    order = np.argsort(weights)
    chosen = np.stack([order[::-1][:count], order[:count]])
    figure = _grid(images[chosen], ["most", "least"], like=images)
    for axes, weight in zip(figure.axes, weights[chosen].flat, strict=True):
        axes.set_title(f"{weight:.2f}", fontsize=9)
    figure.suptitle("Mean weight in a step; the average image gets 1", fontsize=10)
    return figure


def curves(history: keras.callbacks.History | Mapping[str, Sequence[float]]) -> Figure:
    """The main logs of `fit`, by epoch, beside their validation values."""
    logs = getattr(history, "history", history)
    names = [name for name in _CURVES if name in logs or f"val_{name}" in logs]
    if not names:
        raise ValueError(f"`history` has none of {_CURVES}. Received: {list(logs)}")
    figure, panels = plt.subplots(
        1,
        len(names),
        figsize=(2.7 * len(names), 2.6),
        squeeze=False,
        layout="constrained",
    )
    for axes, name in zip(panels.flat, names, strict=True):
        for key, color in (name, "C0"), (f"val_{name}", "C1"):
            if key in logs:
                # With `validation_freq`, some logs are sparser than the epochs.
                last = max(map(len, logs.values()))
                epochs = np.arange(1, len(logs[key]) + 1) * (last // len(logs[key]))
                axes.plot(epochs, logs[key], ".-", color=color, label=key)
        axes.set_xlabel("epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False, fontsize=8)
    return figure


def _first(images: Any, count: int) -> np.ndarray:
    checks.whole_number("count", count, least=1)
    is_stream = sources.is_stream(images)
    taken: list[np.ndarray] = []
    for batch in sources.Stream(images, "images").one_pass() if is_stream else [images]:
        batch = batch[0] if isinstance(batch, tuple) else batch
        taken.append(sources.as_arrays(batch[:count], "images"))
        if sum(map(len, taken)) >= count:
            break
    found = np.concatenate(taken)[:count]
    if found.ndim != 4 or found.shape[3] not in (1, 3):
        raise ValueError(
            "`images` must have the shape (images, height, width, 1 or 3). "
            f"Received: {found.shape}"
        )
    return found


def _grid(rows: Sequence[np.ndarray], titles: list[str], like: np.ndarray) -> Figure:
    black = min(0.0, float(like.min()))
    white = 255.0 if like.dtype == np.uint8 else float(like.max()) or 1.0
    down, across = len(rows), len(rows[0])
    figure, panels = plt.subplots(
        down,
        across,
        figsize=(across + 0.3, down + 0.6),
        squeeze=False,
        layout="constrained",
    )
    for row, title, line in zip(rows, titles, panels, strict=True):
        line[0].set_ylabel(title)
        for image, axes in zip(row, line, strict=True):
            scaled = np.clip((image - black) / (white - black), 0, 1).astype(float)
            axes.imshow(scaled, "gray", vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
    return figure

"""Builds the user's layers, and checks that they fit the method."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl._types import Nested
from keras_sfrl.method.networks import Labeled, Networks
from keras_sfrl.streams.sources import take_rows


def symbolic_inputs(shapes: Nested, dtypes: Sequence[str]) -> Nested:
    """`dtypes` are those of the flattened inputs, if known."""
    remaining = iter(dtypes)
    return tree.map_shape_structure(
        lambda shape: keras.Input(shape[1:], dtype=next(remaining, None)), shapes
    )


def build_networks(networks: Networks, shapes: Nested, dtypes: Sequence[str]) -> None:
    inputs = symbolic_inputs(shapes, dtypes)
    views = networks.augmenter(inputs, training=True)
    if len(tree.flatten(views)) != len(tree.flatten(inputs)):
        raise ValueError(
            "The augmenter must return one view of each example, laid out as its input "
            f"is. Received: {views}, for {inputs}"
        )
    features = _require_vectors(networks.encoder(inputs), "encoder")
    networks.head(features)
    if networks.projector is not None:
        _require_vectors(networks.projector(features), "projector")


def _require_vectors(output: Nested, name: str) -> keras.KerasTensor:
    if tree.is_nested(output):
        advice = "Wrap it in a `keras.Model` that returns just one of its outputs."
    elif len(output.shape) != 2:
        advice = "End it with global pooling or `Flatten`."
    elif output.shape[1] == 1:
        advice = "Widen it: single numbers have no cosine similarity to learn from."
    else:
        return output
    received = tree.map_structure(lambda part: f"shape {part.shape}", output)
    raise ValueError(
        f"The {name} must return one vector per example. {advice} Received: {received}"
    )


def build_for_training(model: keras.Model, labeled: Labeled) -> None:
    """All state, before Keras starts, which cannot read a step's data."""
    model.prepare(labeled.x)
    if not model.progress.pretrained:
        _require_same_scale(model.augmenter, take_rows(labeled.x, slice(32)))
    model.optimizer.build()
    _build_metrics(model, labeled)


def _require_same_scale(augmenter: keras.Layer, x: Nested) -> None:
    """Predictions skip the augmenter, so it must not preprocess."""
    with keras.StatelessScope():
        views = augmenter(tree.map_structure(ops.convert_to_tensor, x), training=False)
    for pair in zip(tree.flatten(x), tree.flatten(views), strict=True):
        before, after = (
            np.abs(ops.convert_to_numpy(p), dtype=float).max() for p in pair
        )
        if 0 < 10 * min(before, after) < max(before, after):
            raise ValueError(
                "The augmenter must keep the scale of its input, as predictions "
                "skip it. Move any rescaling into the encoder. "
                f"Received: values up to {before:.3g}, and views up to {after:.3g}"
            )


def _build_metrics(model: keras.Model, labeled: Labeled) -> None:
    # With as many rows as classes, a metric that cannot work might broadcast.
    rows = np.arange(model.num_classes + 1) % len(labeled.y)
    x, y, weights = tree.map_structure(ops.convert_to_tensor, take_rows(labeled, rows))
    even_odds = ops.full((len(rows), model.num_classes), 1 / model.num_classes)
    try:
        model.compute_metrics(x, y, even_odds, weights)
    except Exception as error:
        raise ValueError(
            "A compiled metric failed. Metrics get the labels as given and one "
            "probability per class: use a `Sparse…` metric, or give one-hot labels."
        ) from error
    model.reset_metrics()

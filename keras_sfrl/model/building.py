"""Builds the user's layers, and checks that they fit the method."""

from collections.abc import Sequence

import keras
from keras import tree

from keras_sfrl._types import Nested
from keras_sfrl.method.networks import Networks


def symbolic_inputs(shapes: Nested, dtypes: Sequence[str]) -> Nested:
    """`dtypes` are those of the flattened inputs, if known."""
    remaining = iter(dtypes)
    return tree.map_shape_structure(
        lambda shape: keras.KerasTensor(
            (None, *shape[1:]), next(remaining, keras.config.floatx())
        ),
        shapes,
    )


def build_networks(networks: Networks, inputs: Nested) -> None:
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

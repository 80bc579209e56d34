"""Builds the user's layers, checks that they fit the method, and picks a compiler."""

import warnings
from collections.abc import Sequence

import keras
from keras import tree

from keras_sfrl._types import Nested
from keras_sfrl.backends import backend
from keras_sfrl.method.networks import Networks
from keras_sfrl.model.keras_internals import layers_without_jit


def build_networks(networks: Networks, shapes: Nested, dtypes: Sequence[str]) -> None:
    """Builds every layer. `dtypes` are those of the flattened inputs, if known."""
    remaining = iter(dtypes)
    inputs = tree.map_shape_structure(
        lambda shape: keras.KerasTensor(
            (None, *shape[1:]), next(remaining, keras.config.floatx())
        ),
        shapes,
    )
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


def choose_jit(model: keras.Model, requested: bool | str, sample: Nested) -> bool:
    """What `jit_compile` comes to, for inputs like `sample`."""
    if model.run_eagerly or not requested:
        return False
    if blockers := layers_without_jit(model):
        cause = f"The layers {blockers} set `supports_jit = False`"
        if requested is True:
            raise ValueError(f'{cause}. Replace them, or pass jit_compile="auto".')
        if keras.backend.backend() == "jax":
            warnings.warn(f"{cause}, so training is not compiled.", stacklevel=1)
        return False
    networks = model.networks
    return backend.resolve_jit_compile(
        requested, lambda x: networks.embed_views(networks.two_views(x)), sample
    )

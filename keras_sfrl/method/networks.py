"""The networks that the method trains, and the forward passes through them."""

import dataclasses
from typing import NamedTuple

import keras
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import faithful_kernels, unfused_kernels
from keras_sfrl.method.losses import cross_entropies, unit_vectors


class Labeled(NamedTuple):
    """Labeled rows. `weights` multiplies the cross-entropy of each."""

    x: Nested
    y: Tensor
    weights: Tensor

    def losses(self, logits: Tensor) -> Tensor:
        return ops.cast(self.weights, logits.dtype) * cross_entropies(logits, self.y)


@dataclasses.dataclass(frozen=True)
class Networks:
    encoder: keras.Layer
    augmenter: keras.Layer
    projector: keras.Layer | None
    head: keras.Layer

    @property
    def contrastive_layers(self) -> list[keras.Layer]:
        return [x for x in (self.encoder, self.projector) if x is not None]

    @property
    def contrastive_weights(self) -> list[keras.Variable]:
        """What the contrastive loss trains: the encoder first, then the projector."""
        return [*self.encoder.trainable_weights, *self.projector_weights]

    @property
    def projector_weights(self) -> list[keras.Variable]:
        return [] if self.projector is None else self.projector.trainable_weights

    @property
    def statistics(self) -> list[keras.Variable]:
        """The weights that a forward pass may move, as batch normalization does."""
        layers = (self.augmenter, *self.contrastive_layers)
        return [weight for layer in layers for weight in _statistics(layer)]

    @property
    def dropout_states(self) -> list[keras.Variable]:
        return [s for layer in self.contrastive_layers for s in random_states(layer)]

    def two_views(self, examples: Nested) -> Nested:
        """2n views of n examples. Views i and i + n are a pair."""
        # Two calls, because some layers draw once for a whole batch.
        first = self.augmenter(examples, training=True)
        second = self.augmenter(examples, training=True)
        return tree.map_structure(lambda *pair: ops.concatenate(pair), first, second)

    @property
    def has_gentle_views(self) -> bool:
        """Those are mild enough to keep their labels."""
        return hasattr(self.augmenter, "gently")

    def features(self, x: Nested, training: bool = False) -> Tensor:
        """The encoder's output, in the head's full precision."""
        with faithful_kernels():
            features = self.encoder(x, training=training)
        return ops.cast(features, self.head.compute_dtype)

    def logits(self, x: Nested, training: bool = False) -> Tensor:
        return self.head(self.features(x, training))

    def embed_views(self, views: Nested) -> tuple[Tensor, Tensor]:
        """The unit vectors that the contrastive loss compares, and the penalty."""
        layers = self.contrastive_layers

        def embed(vectors: Nested) -> Tensor:
            with unfused_kernels():  # Scores need more than one backward pass gives.
                for layer in layers:
                    vectors = layer(vectors, training=True)
            return unit_vectors(ops.cast(vectors, self.head.compute_dtype))

        return backend.spread(embed, views), sum(map(self.penalty, layers))

    def penalty(self, layer: keras.Layer) -> Tensor:
        """What the layer's regularizers and `add_loss` calls made of its last pass."""
        dtype = self.head.compute_dtype
        terms = (ops.sum(ops.cast(loss, dtype)) for loss in layer.losses)
        return sum(terms, ops.zeros((), dtype))


def random_states(layer: keras.Layer) -> list[keras.Variable]:
    """The state of each `SeedGenerator`, which Keras counts as no weight."""
    weights = set(map(id, layer.weights))
    return [variable for variable in layer.variables if id(variable) not in weights]


def _statistics(layer: keras.Layer) -> list[keras.Variable]:
    """Leaves out frozen parts, which can be large, and which a step would copy."""
    parts = layer.layers if isinstance(layer, keras.Model) else []
    in_parts = {id(weight) for part in parts for weight in part.weights}
    own = [w for w in layer.non_trainable_weights if id(w) not in in_parts]
    return own * layer.trainable + [w for part in parts for w in _statistics(part)]

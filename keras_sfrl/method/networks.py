"""The networks that the method trains, and the forward passes through them."""

import dataclasses
from typing import NamedTuple

import keras
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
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
    def contrastive_weights(self) -> list[keras.Variable]:
        """What the contrastive loss trains: the encoder first, then the projector."""
        return [*self.encoder.trainable_weights, *self.projector_weights]

    @property
    def projector_weights(self) -> list[keras.Variable]:
        return [] if self.projector is None else self.projector.trainable_weights

    @property
    def statistics(self) -> list[keras.Variable]:
        """The weights that a forward pass may move, as batch normalization does."""
        layers = (self.augmenter, self.encoder, self.projector)
        return [w for layer in layers if layer is not None for w in _statistics(layer)]

    def two_views(self, examples: Nested) -> Nested:
        """2n views of n examples. Views i and i + n are a pair."""
        # Two calls, because some layers draw once for a whole batch.
        first = self.augmenter(examples, training=True)
        second = self.augmenter(examples, training=True)
        return tree.map_structure(lambda *pair: ops.concatenate(pair), first, second)

    def features(self, x: Nested, training: bool = False) -> Tensor:
        """The encoder's output, in the head's full precision."""
        return ops.cast(self.encoder(x, training=training), self.head.compute_dtype)

    def logits(self, x: Nested, training: bool = False) -> Tensor:
        return self.head(self.features(x, training))

    def embed_views(self, views: Nested) -> tuple[Tensor, Tensor]:
        """The unit vectors that the contrastive loss compares, and the penalty."""
        embeddings = self.encoder(views, training=True)
        penalty = self.penalty(self.encoder)
        if self.projector is not None:
            embeddings = self.projector(embeddings, training=True)
            penalty += self.penalty(self.projector)
        return unit_vectors(ops.cast(embeddings, self.head.compute_dtype)), penalty

    def penalty(self, layer: keras.Layer) -> Tensor:
        """What the layer's regularizers and `add_loss` calls made of its last pass."""
        dtype = self.head.compute_dtype
        terms = (ops.sum(ops.cast(loss, dtype)) for loss in layer.losses)
        return sum(terms, ops.zeros((), dtype))


def _statistics(layer: keras.Layer) -> list[keras.Variable]:
    """Leaves out frozen parts, which can be large, and which a step would copy."""
    parts = layer.layers if isinstance(layer, keras.Model) else []
    in_parts = {id(weight) for part in parts for weight in part.weights}
    own = [w for w in layer.non_trainable_weights if id(w) not in in_parts]
    return own * layer.trainable + [w for part in parts for w in _statistics(part)]

"""Steps 2 and 5: one pass over the views, and two ways to score them.

Each way gives `u_i = ∇θ L · ∇θ l_i` and the update from a single forward pass, so
that both see the same dropout masks and batch statistics.
"""

import math
from collections.abc import Callable

from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.method.losses import ContrastiveLoss, top_k_by_logit
from keras_sfrl.method.networks import Labeled, Networks

_CHUNK_ROWS = 16
_CHUNK_NUMBERS = 2**27


def top_k_gradient(
    networks: Networks, labeled: Labeled, row_losses: Tensor, k: int, scale: Tensor
) -> list[Tensor]:
    """∇θ L times `scale`. Only the k hardest rows need a backward pass."""
    _, rows = ops.top_k(row_losses, k)
    hardest = tree.map_structure(lambda part: ops.take(part, rows, axis=0), labeled)

    def loss() -> tuple[Tensor]:
        return (ops.mean(hardest.losses(backend.spread(networks.logits, hardest.x))),)

    weights = networks.encoder.trainable_weights
    return backend.Derivatives(loss, weights).pull_back(scale)


class LabeledPass:
    """The labeled rows' features, and later ∇θ L under whatever the head then is.

    Only the k hardest rows need a backward pass. Where those are most of the rows, it
    is cheaper to keep the forward pass for all than to run theirs again. In `training`
    mode it must be kept, since each row's features then depend on the others.
    """

    def __init__(
        self, networks: Networks, labeled: Labeled, k: int, training: bool = False
    ) -> None:
        def features() -> tuple[Tensor]:
            return (
                backend.spread(lambda x: networks.features(x, training), labeled.x),
            )

        self._networks, self._labeled, self._k = networks, labeled, k
        self._kept = None
        if training or 3 * k > 2 * labeled.y.shape[0]:
            weights = networks.encoder.trainable_weights
            self._kept = backend.Derivatives(features, weights)
        (outputs,) = self._kept.outputs if self._kept else features()
        self.features = ops.stop_gradient(outputs)

    def gradient(
        self, logits: Tensor, row_losses: Tensor, scale: Tensor
    ) -> list[Tensor]:
        networks, labeled, k = self._networks, self._labeled, self._k
        if self._kept is None:
            return top_k_gradient(networks, labeled, row_losses, k, scale)
        by_logit = top_k_by_logit(logits, labeled.y, row_losses, k)
        by_logit *= scale * ops.cast(labeled.weights, logits.dtype)[:, None]
        kernel = ops.transpose(networks.head.kernel)
        kept, self._kept = self._kept, None  # Frees its activations for the views'.
        return kept.pull_back(ops.matmul(by_logit, kernel))


def unit_direction(direction: list[Tensor]) -> list[Tensor]:
    length = ops.sqrt(sum(ops.sum(part * part) for part in direction))
    return [part / ops.where(length == 0, 1.0, length) for part in direction]


class TangentPass:
    """Scores all views at once, as the derivative of their losses along ∇θ L."""

    def __init__(
        self,
        networks: Networks,
        views: Nested,
        temperature: float,
        direction: list[Tensor],
    ) -> None:
        self._derivatives = backend.Derivatives(
            lambda: networks.embed_views(views), networks.contrastive_weights, direction
        )
        self._loss = ContrastiveLoss(self._derivatives.outputs[0], temperature)
        self.losses = self._loss.values

    def scores(self) -> Tensor:
        return self._loss.along(self._derivatives.tangent)

    def gradients(self, loss_weights: Tensor, penalty_weight: Tensor) -> list[Tensor]:
        by_embedding = self._loss.gradient(loss_weights)
        return self._derivatives.pull_back(by_embedding, penalty_weight)


class JacobianPass:
    """Forms the gradient of every view's loss, a chunk of views at a time."""

    def __init__(
        self,
        networks: Networks,
        views: Nested,
        temperature: float,
        direction: list[Tensor],
    ) -> None:
        def losses() -> tuple[Tensor, Tensor]:
            embeddings, penalty = networks.embed_views(views)
            return ContrastiveLoss(embeddings, temperature).values, penalty

        self._derivatives = backend.Derivatives(losses, networks.contrastive_weights)
        self.losses = self._derivatives.outputs[0]
        self._weights = networks.encoder.trainable_weights
        self._views, self._direction = views, direction

    def per_sample_gradients(self, reduce: Callable = list) -> list[Tensor]:
        size = self._chunk_size()
        return self._derivatives.jacobian(len(self._weights), size, reduce)

    def scores(self) -> Tensor:
        def dot(gradients: list[Tensor]) -> list[Tensor]:
            pairs = zip(gradients, self._direction, strict=True)
            return [sum(ops.tensordot(g, d, axes=len(d.shape)) for g, d in pairs)]

        return self.per_sample_gradients(dot)[0]

    def gradients(self, loss_weights: Tensor, penalty_weight: Tensor) -> list[Tensor]:
        return self._derivatives.pull_back(loss_weights, penalty_weight)

    def _chunk_size(self) -> int:
        # Each row of a chunk holds a copy of the weights and a whole backward pass.
        # Its activations are not known here: reckon 32 for each input value.
        views = tree.flatten(self._views)
        inputs = sum(math.prod(n or 512 for n in part.shape) for part in views)
        numbers = sum(math.prod(w.shape) for w in self._weights) + 32 * inputs
        return max(1, min(_CHUNK_ROWS, _CHUNK_NUMBERS // numbers))


PASSES: dict[str, type[TangentPass | JacobianPass]] = {
    "jvp": TangentPass,
    "jacobian": JacobianPass,
}

"""One step of Algorithm 1, and one step of the pre-training before it.

Batches are whole. Several devices share only the passes through the encoder, so
negatives, the top k, the direction and the weights are those of one device.
"""

import dataclasses
from typing import NamedTuple

import keras
from keras import ops

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.method.alignment import PASSES, LabeledPass, unit_direction
from keras_sfrl.method.learner import Learner
from keras_sfrl.method.losses import top_k_loss, view_weights
from keras_sfrl.method.networks import Labeled, Networks


class StepReport(NamedTuple):
    contrastive_loss: Tensor
    top_k_loss: Tensor
    view_weights: Tensor
    logits: Tensor


@dataclasses.dataclass(frozen=True)
class Algorithm:
    """The method, for given networks and settings.

    Attributes:
        encoder: trains the encoder and the projector.
        head: trains the head.
        supervision: the share of the encoder's update that is ∇θ L itself. It is 0
            in Algorithm 1.
        halted: turns 1 at the first non-finite step. From then on steps change
            nothing, so the host may take its time to notice.
    """

    networks: Networks
    encoder: Learner
    head: Learner
    halted: keras.Variable
    temperature: float
    head_steps: int
    weighting: str
    gradients: str
    supervision: float
    augment_labeled: bool

    def step(self, unlabeled: Nested, labeled: Labeled, k: int) -> StepReport:
        networks, aligned = self.networks, self.weighting == "alignment"
        before = backend.Snapshot(self.state)

        # 1. Augment each unlabeled example twice.
        views = networks.two_views(unlabeled)
        augmented = self.augment_labeled and networks.has_gentle_views
        if augmented:
            labeled = labeled._replace(x=networks.augmenter.gently(labeled.x))

        # 3. Fine-tune the head on the frozen encoder. (Step 2 waits, because it moves
        # the batch statistics, and step 4 may encode rows again, as step 3 did.)
        supervised = LabeledPass(networks, labeled, k, training=augmented)
        for _ in range(self.head_steps):
            self._update_head(supervised.features, labeled, k)

        # 4. The top-k loss under the updated head, and its gradient.
        logits = networks.head(supervised.features)
        row_losses = labeled.losses(logits)
        scale, labeled_gradient = self.encoder.loss_scale, []
        if aligned or self.supervision:
            labeled_gradient = supervised.gradient(logits, row_losses, scale)
        direction = self._direction(labeled_gradient) if aligned else []

        # 2. The contrastive loss of each view.
        contrastive = PASSES[self.gradients](
            networks, views, self.temperature, direction
        )
        losses = contrastive.losses

        # 5 and 6. Weight each view by the alignment of its gradient with that one.
        scores = contrastive.scores() if aligned else ops.ones_like(losses)
        weights = view_weights(scores)

        # 7. Update the encoder on the weighted mean of the contrastive losses.
        view_count = ops.cast(ops.shape(losses)[0], losses.dtype)
        shares = (1 - self.supervision) * weights / view_count
        gradient = contrastive.gradients(shares * scale, scale)
        self.encoder.apply(self._supervised(gradient, labeled_gradient))

        # Momentum and weight decay would move the encoder even if no view helps.
        before.restore_if(ops.all(weights == 0), self.encoder.state)
        report = StepReport(
            ops.mean(losses), top_k_loss(row_losses, k), weights, logits
        )
        halted = self._halt_unless_finite(report.contrastive_loss + report.top_k_loss)
        has_no_negatives = view_count == 2
        before.restore_if(halted | has_no_negatives, self.state)
        return report

    def pretraining_step(self, labeled: Labeled, k: int) -> Tensor:
        """Trains encoder and head on the top-k loss. Returns it, or NaN if halted."""
        networks, head_count = self.networks, len(self.head.weights)
        before = backend.Snapshot(self.state)

        def losses() -> tuple[Tensor, Tensor]:
            logits = backend.spread(lambda x: networks.logits(x, True), labeled.x)
            loss = top_k_loss(labeled.losses(logits), k)
            return loss, networks.penalty(networks.encoder)

        passed = backend.Derivatives(losses, self.head.weights + self.encoder.weights)
        scale = self.encoder.loss_scale
        gradients = passed.pull_back(scale, scale)
        to_head_scale = self.head.loss_scale / scale
        self.head.apply([g * to_head_scale for g in gradients[:head_count]])
        self.encoder.apply(gradients[head_count:])

        halted = self._halt_unless_finite(passed.outputs[0])
        before.restore_if(halted, self.state)
        return ops.where(halted, float("nan"), passed.outputs[0])

    @property
    def state(self) -> list[keras.Variable]:
        """All that a step may change, but for the random state."""
        return [*self.encoder.state, *self.head.state, *self.networks.statistics]

    def _update_head(self, features: Tensor, labeled: Labeled, k: int) -> None:
        def loss() -> tuple[Tensor]:
            return (top_k_loss(labeled.losses(self.networks.head(features)), k),)

        passed = backend.Derivatives(loss, self.head.weights)
        self.head.apply(passed.pull_back(self.head.loss_scale))

    def _supervised(
        self, gradient: list[Tensor], labeled: list[Tensor]
    ) -> list[Tensor]:
        """Adds `supervision` times ∇θ L, in which the projector has no part."""
        if not self.supervision:
            return gradient
        pairs = zip(gradient, labeled, strict=False)
        of_encoder = [g + self.supervision * part for g, part in pairs]
        return of_encoder + gradient[len(labeled) :]

    def _direction(self, gradient: list[Tensor]) -> list[Tensor]:
        # The weights do not depend on its length, and float16 has little range.
        return unit_direction(gradient) if self.encoder.scales_loss else gradient

    def _halt_unless_finite(self, loss: Tensor) -> Tensor:
        finite = ops.isfinite(loss) & backend.all_finite(self.state)
        halted = (self.halted > 0) | ~finite | self.encoder.always_overflows
        self.halted.assign(ops.cast(halted, self.halted.dtype))
        return halted

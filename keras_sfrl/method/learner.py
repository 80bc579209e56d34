"""An optimizer together with the weights that it trains."""

import dataclasses

import keras
from keras import ops

from keras_sfrl._types import Tensor
from keras_sfrl.backends import backend

# An overflow that survives thirty halvings of the loss scale is no overflow.
_SMALLEST_LOSS_SCALE = 2.0**-15


@dataclasses.dataclass(frozen=True)
class Learner:
    optimizer: keras.Optimizer
    weights: list[keras.Variable]

    @property
    def state(self) -> list[keras.Variable]:
        """All that `apply` changes."""
        return [*self.weights, *self.optimizer.variables]

    @property
    def scales_loss(self) -> bool:
        return isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer)

    @property
    def loss_scale(self) -> Tensor:
        """The factor that `apply` expects in its gradients: 1, except in float16."""
        return self.optimizer.scale_loss(ops.ones((), self.weights[0].dtype))

    @property
    def always_overflows(self) -> Tensor:
        return self.scales_loss and self.loss_scale < _SMALLEST_LOSS_SCALE

    def apply(self, gradients: list[Tensor]) -> None:
        backend.apply_gradients(self.optimizer, gradients, self.weights)

"""The encoder's and the head's optimizers, as the one that Keras expects."""

from collections.abc import Callable
from typing import Any

import keras

from keras_sfrl.method.learner import Learner
from keras_sfrl.method.progress import Progress

Variables = list[keras.Variable]
_AVERAGING = 0.99
# Until then the average lags, and many short calls of `fit` would hardly get anywhere.
_STEPS_TO_AVERAGE = 300


class OptimizerPair(keras.optimizers.Optimizer):
    """Holds two optimizers, so that Keras saves both and JAX carries both's state.

    Keras's callbacks look for `optimizers`, and act on each. Keras's own
    `MultiOptimizer` does not combine with loss scaling.

    Args:
        encoder: the optimizer of the encoder and the projector.
        head: the optimizer of the head.
        weights: returns the weights of each, once the model is built.
    """

    built: bool

    def __init__(
        self,
        encoder: keras.Optimizer,
        head: keras.Optimizer,
        weights: Callable[[], tuple[Variables, Variables]],
    ) -> None:
        super().__init__(learning_rate=0.0, name="optimizer_pair")
        self.encoder = encoder
        self.head = head
        self._current_weights = weights

    @property
    def optimizers(self) -> tuple[keras.Optimizer, keras.Optimizer]:
        return self.encoder, self.head

    @property
    def variables(self) -> Variables:
        return self.encoder.variables + self.head.variables

    @property
    def iterations(self) -> keras.Variable:
        return self.encoder.iterations

    @property
    def learning_rate(self) -> Any:
        """The encoder's learning rate."""
        return self.encoder.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        self.encoder.learning_rate = value

    def build(self, variables: Variables | None = None) -> None:
        groups = self._current_weights()
        identities = tuple(id(weight) for group in groups for weight in group)
        if not self.built:
            for optimizer, weights in zip(self.optimizers, groups, strict=True):
                if not optimizer.built:
                    optimizer.build(weights)
            self._built_for, self.built = identities, True
        elif identities != self._built_for:
            raise ValueError(
                "Layers were frozen or unfrozen since the optimizers were built. "
                "Call `compile()` again, with new optimizers."
            )

    def learners(self) -> tuple[Learner, Learner]:
        encoder_weights, head_weights = self._current_weights()
        return Learner(self.encoder, encoder_weights), Learner(self.head, head_weights)

    def finalize_variable_values(self, variables: Variables) -> None:
        """Keras calls this, on JAX also if `fit` fails. It is for the user's own."""
        self._take_averages(of_named=False)

    def end_fit(self, progress: Progress) -> None:
        steps = int(keras.ops.convert_to_numpy(self.encoder.iterations))
        if steps - progress.fit_ended_at >= _STEPS_TO_AVERAGE:
            self._take_averages(of_named=True)
        progress.fit_ended_at = steps

    def _take_averages(self, of_named: bool) -> None:
        for learner, name in zip(self.learners(), ("encoder", "head"), strict=True):
            optimizer = learner.optimizer
            # Until its first step, an optimizer's moving average is all zeros.
            has_begun = keras.ops.convert_to_numpy(optimizer.iterations) > 0
            if has_begun and (optimizer.name == name) == of_named:
                optimizer.finalize_variable_values(learner.weights)

    def save_own_variables(self, store: Any) -> None:
        """Nothing: each of the two optimizers saves its own."""

    def load_own_variables(self, store: Any) -> None:
        """Nothing: each of the two optimizers loads its own."""

    def get_config(self) -> dict[str, Any]:
        return {"encoder": _serialize(self.encoder), "head": _serialize(self.head)}


def _serialize(optimizer: keras.Optimizer) -> dict[str, Any]:
    """On PyTorch, Keras would name a subclass that no other back end can run."""
    config = keras.optimizers.serialize(optimizer)
    for part in (config, config["config"].get("inner_optimizer", config)):
        if ".backend.torch." in part["module"]:
            part.update(module="keras.optimizers", registered_name=None)
    return config


def resolve_optimizer(
    identifier: str | keras.Optimizer, name: str, scale_loss: bool, average: bool
) -> keras.Optimizer:
    optimizer = keras.optimizers.get(identifier)
    if optimizer is None:
        raise ValueError(f"The {name} needs an optimizer. Received: None")
    if isinstance(optimizer, OptimizerPair):
        raise ValueError(
            "A model's `optimizer` is a pair: pass its `.encoder` and its `.head`."
        )
    if isinstance(identifier, str):
        # Callbacks log `learning_rate_<name>`.
        optimizer = type(optimizer)(name=name, use_ema=average, ema_momentum=_AVERAGING)
    if scale_loss and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return keras.optimizers.LossScaleOptimizer(optimizer, name=optimizer.name)
    return optimizer

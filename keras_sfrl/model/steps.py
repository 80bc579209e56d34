"""The steps that Keras's trainer calls, and when they are compiled."""

from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.method.networks import Labeled
from keras_sfrl.method.step import Algorithm
from keras_sfrl.model import sources
from keras_sfrl.model.labeled import check_label_shape
from keras_sfrl.model.portable import Portable
from keras_sfrl.model.training_data import unpack


class Steps(Portable):
    """The trainer's side of `FairContrastiveModel`."""

    train_function: Callable | None
    _compiles_exactly = False
    _traced_constants: tuple = ()

    def train_step(self, *state_and_data: Any) -> Any:
        def step(data: tuple) -> dict[str, Tensor]:
            unlabeled, labeled = unpack(data)
            k = self.top_k_rows(labeled.y.shape[0])
            with backend.random_state(
                self.seed_generator, self.networks.dropout_states
            ):
                report = self.algorithm().step(unlabeled, labeled, k)
            logs = self._training_logs.record(labeled, report)
            return self._with_compiled_metrics(logs, labeled, report.logits)

        return backend.run_step(self, step, *state_and_data)

    def test_step(self, *state_and_data: Any) -> Any:
        def step(data: tuple) -> dict[str, Tensor]:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            if y is None:
                raise ValueError("Evaluation needs labels: pass `(x, y)` batches.")
            check_label_shape(tuple(y.shape), self.num_classes, "y")
            logits = self.networks.logits(x)
            weights = ops.ones_like(logits[:, 0]) if weights is None else weights
            weights = ops.reshape(ops.cast(weights, logits.dtype), [-1])
            logits, y, weights = backend.gather((logits, y, weights))
            labeled = Labeled(x, y, weights)
            before_fit = self.top_k if isinstance(self.top_k, int) else 1.0
            top_k = self.top_k_share or before_fit
            logs = self._evaluation_logs.record(labeled, logits, top_k)
            return self._with_compiled_metrics(logs, labeled, logits)

        return backend.run_step(self, step, *state_and_data)

    def _with_compiled_metrics(
        self, logs: dict[str, Tensor], labeled: Labeled, logits: Tensor
    ) -> dict[str, Tensor]:
        compiled = self.compute_metrics(
            labeled.x, labeled.y, ops.softmax(logits), labeled.weights
        )
        # Callbacks watch "val_loss" by default, so it must be the method's objective.
        return {**logs, **compiled, "loss": logs["top_k_loss"]}

    def get_metrics_result(self) -> dict[str, Tensor]:
        """The compiled metrics. Keras's tracker of the loss is unused, and reads 0."""
        results = super().get_metrics_result()
        return {name: value for name, value in results.items() if name != "loss"}

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force=True)
            self.train_function = backend.make_train_function(self, self.train_function)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "A step needs two streams. For one step, use "
            "`fit(batch, labeled=(x, y), batch_size=len(batch))`."
        )

    def algorithm(self) -> Algorithm:
        """The method, bound to this model's networks, optimizers and settings."""
        encoder, head = self.optimizer.learners()
        return Algorithm(
            self.networks,
            encoder=encoder,
            head=head,
            halted=self._training_logs.halted,
            temperature=self.temperature,
            head_steps=self.head_steps,
            weighting=self.weighting,
            gradients=self.gradients,
            supervision=self.supervision,
        )

    def prepare(self, x: Nested) -> None:
        """Builds the model for inputs like `x`, and checks that it can be trained."""
        if not self.built:
            shapes = tree.map_structure(np.shape, x)
            self._build_for(shapes, (part.dtype.name for part in tree.flatten(x)))
        if not self.encoder.trainable_weights:
            raise ValueError(
                "The encoder has no trainable weight, so every score would be 0. "
                "Unfreeze some of it, or put a trainable layer on top."
            )
        if not self.head.trainable:
            raise ValueError("The method trains the head at every step: unfreeze it.")
        if self.jit_compile and not self._compiles_exactly:
            self._check_compilation(sources.take_rows(x, slice(2)))

    def _check_compilation(self, x: Nested) -> None:
        self._compiles_exactly = backend.compiles_exactly(self.networks.embed_views, x)
        if self._compiles_exactly:
            return
        if self._jit_request != "auto":
            raise ValueError(
                "XLA gives wrong scores for max pooling inside a loop or a nested "
                'tf.function. Pass jit_compile="auto" or False.'
            )
        self.jit_compile = False

    def retrace_if_changed(self, labeled_rows: int | None = None) -> None:
        """Compiled steps hold k, the labeled batch size and the settings fixed."""
        constants = (labeled_rows, self.top_k_share, *self.settings.values())
        if self.compiled and constants != self._traced_constants:
            self._traced_constants = constants
            self.make_train_function(force=True)
            self.make_test_function(force=True)

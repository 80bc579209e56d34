"""`FairContrastiveModel`: the method as a `keras.Model`."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NoReturn, Self

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl import checks, encoders
from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import is_validation_of_fit, mark_as_called
from keras_sfrl.encoders import freezing
from keras_sfrl.export.exportable import Exports
from keras_sfrl.export.servable import Parts
from keras_sfrl.method.alignment import PASSES
from keras_sfrl.method.networks import Labeled, Networks
from keras_sfrl.method.progress import INITIAL_WEIGHTS, Progress
from keras_sfrl.method.step import Algorithm
from keras_sfrl.model import arguments, building, initial_weights
from keras_sfrl.model.base import BaseModel
from keras_sfrl.model.inspection import Inspector
from keras_sfrl.model.logs import EvaluationLogs, TrainingLogs
from keras_sfrl.model.monitoring import Callbacks, say
from keras_sfrl.model.optimizers import OptimizerPair, resolve_optimizer
from keras_sfrl.model.pretraining import pretrain
from keras_sfrl.model.saving import Saves
from keras_sfrl.streams import pixels, sources
from keras_sfrl.streams.labeled import check_label_shape
from keras_sfrl.streams.origin import Origin
from keras_sfrl.streams.pairing import PairedStreams, unpack

Auto = Literal["auto"]


@keras.saving.register_keras_serializable(package="keras_sfrl")
class FairContrastiveModel(BaseModel, Saves, Exports):
    """A classifier trained to serve its worst-off group, without knowing the groups.

    The encoder learns from unlabeled examples by contrast. Each view is weighted by
    how well its gradient aligns with that of the k hardest labeled rows, and a linear
    head is fitted to those rows (Chai and Wang, NeurIPS 2022). Calling the model gives
    class probabilities.

    Args:
        encoder: a layer or model: a batch in, one vector per example out.
        augmenter: a layer: a batch in, one random view of each example out.
        num_classes: the number of classes, 2 or more.
        projector: a layer that follows the encoder in the contrastive loss alone.
            "auto" is a small MLP, and None leaves it out.
        top_k: k, as an int (rows of each labeled batch) or a float (their share).
            "auto" fixes it once, after pre-training, from the error on held-back rows.
        temperature: divides the cosine similarities in the contrastive loss.
        head_steps: updates of the head in each step.
        weighting: "alignment", or "uniform" for SimCLR's equal weights.
        gradients: how scores are computed. "jvp" takes one tangent pass; "jacobian"
            forms every per-sample gradient, for the same result at far greater cost.
        seed: fixes the order of rows, the draws of every layer that has a
            `SeedGenerator` during `fit`, and all initial weights that have no seed of
            their own. Weights that were set, trained or frozen stay as they are.
        supervision: the share of the encoder's update that is the top-k loss's own
            gradient. The rest is the weighted contrastive loss's.
        whole_labeled_set: makes `labeled_batch_size="auto"` mean all labeled rows.
        augment_labeled: passes labeled rows through the augmenter's `gently`, if it has
            one, as `ImageAugmenter` does, and encodes them in training mode.
        repeat_unusual: draws labeled images that are unlike their class up to 20 times
            as often, if `top_k` is "auto". Switch it off if many labels are wrong.
        average_weights: ends a `fit` of 300 steps or more on a moving average of the
            weights, if the optimizers are given by name.
    """

    train_function: Callable | None
    _compiles_exactly = False
    _traced_constants: tuple = ()

    def __init__(
        self,
        encoder: keras.Layer,
        augmenter: keras.Layer,
        num_classes: int,
        projector: keras.Layer | Auto | None = "auto",
        top_k: int | float | Auto = "auto",
        temperature: float = 0.5,
        head_steps: int = 1,
        weighting: Literal["alignment", "uniform"] = "alignment",
        gradients: Literal["jvp", "jacobian"] = "jvp",
        seed: int | None = None,
        *,
        supervision: float = 0.9,
        whole_labeled_set: bool = False,
        augment_labeled: bool = True,
        repeat_unusual: bool = True,
        average_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        kwargs["autocast"] = False  # The encoder gets its inputs as in training.
        super().__init__(**kwargs)
        self.num_classes = checks.whole_number("num_classes", num_classes, least=2)
        self.top_k = arguments.top_k(top_k)
        self.temperature = checks.positive_number("temperature", temperature)
        self.head_steps = checks.whole_number("head_steps", head_steps, least=1)
        self.weighting = checks.one_of("weighting", weighting, ("alignment", "uniform"))
        self.gradients = checks.one_of("gradients", gradients, tuple(PASSES))
        self.seed = checks.whole_number("seed", seed, least=0, or_else=[None])
        self.supervision = checks.share("supervision", supervision)
        self.whole_labeled_set = whole_labeled_set
        self.augment_labeled, self.repeat_unusual = augment_labeled, repeat_unusual
        self.average_weights = average_weights

        # Python's generator is the one that `keras.utils.set_random_seed` seeds.
        self.progress = Progress(random.getrandbits(31) if seed is None else self.seed)
        rng = self.progress.rng(INITIAL_WEIGHTS)
        seeds = rng.integers(2**30, size=3).tolist()
        self.seed_generator = keras.random.SeedGenerator(seeds[0])
        self.augmenter = arguments.layer("augmenter", augmenter)
        self.encoder = arguments.layer("encoder", encoder)
        if projector == "auto":
            projector = encoders.mlp((256, 128), seed=seeds[1], name="projector")
        self.projector = arguments.layer("projector", projector, "auto", None)
        self.head = keras.layers.Dense(
            self.num_classes,
            kernel_initializer=keras.initializers.GlorotUniform(seeds[2]),
            dtype=self.variable_dtype,  # Losses need full precision.
            name="head",
        )
        self.origin = self.encoder.trained_by = Origin.inherited_from(self.encoder)
        freezing.restore(self.encoder, None)
        if seed is not None:
            initial_weights.reseed(self, rng)
        self._training_logs = TrainingLogs()
        self._evaluation_logs = EvaluationLogs(self.num_classes)
        self._inspector = Inspector(self)
        self._input_dtypes: tuple[str, ...] = ()
        self._jit_request: bool | str = "auto"
        self.streams: PairedStreams | None = None  # For callbacks, while `fit` lasts.

    @classmethod
    def paper(
        cls,
        encoder: keras.Layer,
        augmenter: keras.Layer,
        num_classes: int,
        top_k: int | float,
        temperature: float = 0.5,
        gradients: Literal["jvp", "jacobian"] = "jvp",
        projector: keras.Layer | None = None,
        seed: int | None = None,
    ) -> Self:
        """Algorithm 1 to the letter, with nothing added, whatever the defaults become.

        There is no projector unless one is given, k is given, and every step uses the
        whole labeled set. For the paper's plain gradient steps, compile with SGD.
        """
        if top_k == "auto":
            raise checks.refuse("top_k", "a number in the paper's algorithm", top_k)
        return cls(
            encoder,
            augmenter,
            num_classes,
            projector=projector,
            top_k=top_k,
            temperature=temperature,
            head_steps=1,
            weighting="alignment",
            gradients=gradients,
            seed=seed,
            supervision=0.0,
            whole_labeled_set=True,
            augment_labeled=False,
            repeat_unusual=False,
            average_weights=False,
        )

    # Prediction

    @property
    def networks(self) -> Networks:
        return Networks(self.encoder, self.augmenter, self.projector, self.head)

    def build(self, input_shape: Nested) -> None:
        with backend.scope(self), initial_weights.seeded(self.seed):
            building.build_networks(self.networks, input_shape, self._input_dtypes)

    def _build_for(self, shapes: Nested, dtypes: Iterable[str]) -> None:
        self._input_dtypes = tuple(dtypes)
        self.build(shapes)
        mark_as_called(self)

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

    def call(self, inputs: Nested, training: bool = False) -> Tensor:
        return ops.softmax(self.networks.logits(inputs, training))

    def compute_output_spec(
        self, inputs: Nested, training: bool = False
    ) -> keras.KerasTensor:
        rows = tree.flatten(inputs)[0].shape[0]
        return keras.KerasTensor((rows, self.num_classes), self.head.compute_dtype)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Class probabilities. The arguments are as in Keras."""
        pixels.require_expected_images(self.encoder, x, "x")
        return super().predict(x, *args, **kwargs)

    def embed(
        self, x: Any, batch_size: int | None = None, verbose: int | Auto = 0
    ) -> np.ndarray:
        """The encoder's output for each example. Takes what `predict` takes."""
        pixels.require_expected_images(self.encoder, x, "x")
        return self._inspector.embed(x, batch_size, verbose)

    def alignment_scores(self, views: Nested, labeled: Any) -> np.ndarray:
        """The score `u_i = ∇θ L · ∇θ l_i` of each view, under the head as it is.

        Changes nothing. Views pass through the encoder in training mode, as in a step,
        and repeated calls draw the same dropout masks.

        Args:
            views: 2n views, of which i and i + n are a pair.
            labeled: `(x, y)` or `(x, y, sample_weight)`, taken as one batch.

        Returns:
            An array of shape (2n,). A view with a positive score gets a weight.
        """
        return self._inspector.alignment_scores(views, labeled)

    def example_weights(
        self,
        x: Nested,
        labeled: Any,
        *,
        batch_size: int = 256,
        draws: int | None = None,
    ) -> np.ndarray:
        """The weight that the next step would give each unlabeled example in `x`.

        Weights average 1. They depend on the views and on the rest of the batch, so
        each is a mean over `draws` random batches: by default four, falling to one
        past 10,000 examples. Changes nothing.
        """
        pixels.require_expected_images(self.encoder, x, "x")
        return self._inspector.example_weights(x, labeled, batch_size, draws)

    def per_sample_gradients(self, views: Nested) -> list[np.ndarray]:
        """`∇θ l_i` for 2n views, taken as in `alignment_scores`.

        Returns:
            For each of `encoder.trainable_weights`, an array of shape
            `(2n, *weight.shape)`.
        """
        return self._inspector.per_sample_gradients(views)

    # Training

    def compile(
        self,
        optimizer: str | keras.Optimizer = "adam",
        head_optimizer: str | keras.Optimizer = "adam",
        *,
        metrics: list | None = None,
        weighted_metrics: list | None = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | Auto = "auto",
        auto_scale_loss: bool = True,
        **others: Any,
    ) -> None:
        """Configures the model for training. Other arguments are as in Keras.

        Args:
            optimizer: trains the encoder and the projector.
            head_optimizer: trains the head.
            metrics: computed on the labels and class probabilities of labeled rows.
            jit_compile: "auto" is XLA on JAX; on TensorFlow, XLA on a GPU and graph
                mode on a CPU; and eager execution on PyTorch.
        """
        arguments.no_others("compile", others)
        self._jit_request = arguments.jit_compile(jit_compile, run_eagerly, self)
        if isinstance(optimizer, keras.Optimizer) and optimizer is head_optimizer:
            raise ValueError("`optimizer` and `head_optimizer` must be two objects.")
        policies = (self.dtype_policy.name, self.encoder.dtype_policy.name)
        scale_loss = auto_scale_loss and "mixed_float16" in policies
        pair = OptimizerPair(
            resolve_optimizer(optimizer, "encoder", scale_loss, self.average_weights),
            resolve_optimizer(head_optimizer, "head", False, self.average_weights),
            lambda: (self.networks.contrastive_weights, self.head.trainable_weights),
        )
        self.progress.fit_ended_at = 0
        super().compile(
            optimizer=pair,
            metrics=metrics,
            weighted_metrics=weighted_metrics,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
            auto_scale_loss=False,
        )

    def fit(
        self,
        unlabeled: Any = None,
        labeled: Any = None,
        *,
        pretrain_epochs: int | Auto = "auto",
        labeled_batch_size: int | Auto = "auto",
        classes: Sequence | None = None,
        entity: Any = None,
        picked: Any = None,
        epochs: int = 1,
        batch_size: int | None = None,
        verbose: int | Auto = "auto",
        callbacks: list | None = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        shuffle: bool | None = None,
        class_weight: dict[int, float] | None = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        **others: Any,
    ) -> keras.callbacks.History:
        """Pre-trains if the model never has, then runs the method.

        Other arguments are as in Keras.

        Args:
            unlabeled: inputs alone, as arrays, a `tf.data.Dataset`, a `PyDataset` or a
                torch `DataLoader`. An epoch is one pass over them.
            labeled: `(x, y)`, `(x, y, sample_weight)`, or a finite stream of such
                batches. It is read into memory, then repeated and reshuffled. A random
                stream is read again for each pass.
            pretrain_epochs: passes over the labeled rows before the method starts.
                "auto" stops once the loss on held-back labeled rows stops falling.
            labeled_batch_size: labeled rows in each step. "auto" is a stream's own
                batch size; all rows, if `top_k` is an int; otherwise the
                unlabeled batch's size, and at least 32.
            classes: their names, by index, for audits and exports. The pipelines of
                `datasets` bring their own.
            entity: for arrays, the id of each labeled row's person. Pre-training then
                holds back whole people.
            picked: for arrays, whether each labeled row was chosen for being hard, and
                not at random. Those are trained on, and never held back.
            batch_size: unlabeled rows in each step, for arrays. 256 by default.
            validation_split: the share of the labeled rows, from their end, to
                validate on.
            shuffle: False keeps the order of arrays and labeled rows.
            class_weight: multiplies each row's loss before the hardest are chosen.

        Raises:
            FloatingPointError: if training diverges. The last finite weights are kept.
        """
        arguments.no_others("fit", others)
        if not self.compiled:
            raise ValueError("Call `compile()` before `fit()`.")
        checks.whole_number(
            "pretrain_epochs", pretrain_epochs, least=0, or_else=["auto"]
        )
        verbosity = 1 if isinstance(verbose, str) else verbose
        streams = PairedStreams(
            self,
            unlabeled,
            labeled,
            backend.devices(self),
            entity=entity,
            picked=picked,
            batch_size=batch_size,
            labeled_batch_size=labeled_batch_size,
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            class_weight=class_weight,
            validation_data=validation_data,
            validation_split=validation_split,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
        )
        self.origin.learn(labeled, classes, self.num_classes)
        self.origin.require_like(validation_data, "validation_data")
        streams.options |= {"pretrain_epochs": pretrain_epochs, "classes": self.classes}
        if isinstance(self.top_k, int):
            self.top_k_rows(streams.labeled_batch_size)  # Raises now, if too large.
        watchers = Callbacks(callbacks, self, streams, epochs, verbosity)
        try:
            self.streams = streams
            with backend.scope(self), streams.own_errors():
                building.build_for_training(self, streams.labeled)
                watchers.begin()
                if not self.progress.pretrained:
                    pretrain(self, streams, pretrain_epochs, verbosity)
                elif pretrain_epochs:
                    say(verbosity, "Pre-training is already done")
                self._fix_k(streams.labeled_batch_size, verbosity)
                return super().fit(
                    streams.adapter,
                    epochs=epochs,
                    callbacks=watchers,
                    verbose=verbosity,
                    initial_epoch=initial_epoch,
                    validation_freq=validation_freq,
                    **streams.validation_arguments,
                )
        finally:
            self.streams = None

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. `loss` is the top-k loss of all rows, at training's share."""
        if not is_validation_of_fit(kwargs):  # `fit` has checked its own.
            pixels.require_expected_images(self.encoder, x, "x")
            self.origin.require_like(x, "x")
        results = super().evaluate(x, *args, **kwargs)
        if math.isnan(results["loss"] if isinstance(results, dict) else results[0]):
            raise ValueError(
                "The evaluation loss is NaN. Inputs must be finite, and labels whole "
                f"numbers from 0 to {self.num_classes - 1}."
            )
        return results

    # The steps that Keras calls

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
            augment_labeled=self.augment_labeled,
        )

    def retrace_if_changed(self, labeled_rows: int | None = None) -> None:
        """Compiled steps hold k, the labeled batch size and the settings fixed."""
        constants = (labeled_rows, self.top_k_share, *self.settings.values())
        if self.compiled and constants != self._traced_constants:
            self._traced_constants = constants
            self.make_train_function(force=True)
            self.make_test_function(force=True)

    # The choice of k

    @property
    def top_k_share(self) -> float | None:
        """k as a share of the labeled batch; None until `fit` has fixed it."""
        if isinstance(self.top_k, float):
            return self.top_k
        return self.progress.share or None

    def top_k_rows(self, labeled_rows: int) -> int:
        """k, for a labeled batch of this many rows."""
        if isinstance(self.top_k, int):
            if self.top_k > labeled_rows:
                rule = f"at most the {labeled_rows} rows of a labeled batch"
                raise checks.refuse("top_k", rule, self.top_k)
            return self.top_k
        if self.top_k_share is None:
            raise ValueError(
                'top_k="auto" has no k before `fit`: fit, or give `top_k`.'
            )
        return max(1, round(self.top_k_share * labeled_rows))

    def _fix_k(self, labeled_rows: int, verbose: int) -> None:
        k = self.top_k_rows(labeled_rows)
        if self.top_k != "auto":
            self.progress.share = k / labeled_rows
        self.retrace_if_changed(labeled_rows)
        rows = f"{k} of {labeled_rows} labeled rows"
        say(verbose, f"The top-k loss takes the hardest {rows} a step")

    # Export

    def inference_parts(self) -> Parts:
        if not self.built:
            raise ValueError(
                "The model has no weights yet: `fit` it before you export."
            )
        shapes = self.get_build_config()["input_shape"]  # type: ignore[index]
        return Parts(
            building.symbolic_inputs(shapes, self._input_dtypes),
            self.encoder,
            self.head,
            pixels.declared_range(self.encoder)
            or pixels.declared_range(self.augmenter),
            self.settings | {"top_k_share": self.top_k_share},
        )

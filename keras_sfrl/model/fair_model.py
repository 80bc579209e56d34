"""`FairContrastiveModel`: the method as a `keras.Model`."""

import math
import random
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl import encoders
from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import mark_as_called
from keras_sfrl.method.alignment import PASSES
from keras_sfrl.method.networks import Networks
from keras_sfrl.model import arguments, building, freezing, initial_weights, pixels
from keras_sfrl.model.exporting import Exports, Parts
from keras_sfrl.model.inspection import Inspector
from keras_sfrl.model.logs import EvaluationLogs, TrainingLogs
from keras_sfrl.model.optimizers import OptimizerPair, resolve_optimizer
from keras_sfrl.model.origin import Origin
from keras_sfrl.model.progress import INITIAL_WEIGHTS, Progress
from keras_sfrl.model.run import Run
from keras_sfrl.model.saving import Saves
from keras_sfrl.model.steps import Steps
from keras_sfrl.model.training_data import TrainingData

Auto = Literal["auto"]


@keras.saving.register_keras_serializable(package="keras_sfrl")
class FairContrastiveModel(Steps, Saves, Exports):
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
            "auto" fixes it once, after pre-training, from the error on held-out rows.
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
    """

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
        **kwargs: Any,
    ) -> None:
        kwargs["autocast"] = False  # The encoder gets its inputs as in training.
        super().__init__(**kwargs)
        self.num_classes = arguments.whole_number("num_classes", num_classes, least=2)
        self.top_k = arguments.top_k(top_k)
        self.temperature = arguments.positive_number("temperature", temperature)
        self.head_steps = arguments.whole_number("head_steps", head_steps, least=1)
        self.weighting = arguments.one_of(
            "weighting", weighting, ("alignment", "uniform")
        )
        self.gradients = arguments.one_of("gradients", gradients, tuple(PASSES))
        self.seed = arguments.whole_number("seed", seed, least=0, or_else=[None])
        self.supervision = arguments.share("supervision", supervision)
        self.whole_labeled_set = whole_labeled_set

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
        self.current_run: Run | None = None  # For callbacks, while `fit` lasts.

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
            raise arguments.refuse("top_k", "a number in the paper's algorithm", top_k)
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
        self, x: Nested, labeled: Any, *, batch_size: int = 256, draws: int = 4
    ) -> np.ndarray:
        """The weight that the next step would give each unlabeled example in `x`.

        Weights average 1. They depend on the views and on the rest of the batch, so
        each is a mean over `draws` random batches. Changes nothing.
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
            resolve_optimizer(optimizer, "encoder", scale_loss),
            resolve_optimizer(head_optimizer, "head", scale_loss=False),
            lambda: (self.networks.contrastive_weights, self.head.trainable_weights),
        )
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
                "auto" stops once the loss on held-out labeled rows stops falling.
            labeled_batch_size: labeled rows in each step. "auto" is a stream's own
                batch size; all rows, if `top_k` is an int; otherwise twice the
                unlabeled batch, and at least 128.
            classes: their names, by index, for audits and exports. The pipelines of
                `datasets` bring their own.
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
        data = TrainingData(
            self,
            unlabeled,
            labeled,
            backend.devices(self),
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
        run = Run(self, data, pretrain_epochs, verbose)
        try:
            self.current_run = run
            with backend.scope(self), data.own_errors():
                run.prepare_model()
                return super().fit(
                    data.adapter,
                    epochs=epochs,
                    verbose=verbose,
                    callbacks=run.after(callbacks),
                    initial_epoch=initial_epoch,
                    validation_freq=validation_freq,
                    **data.validation_arguments,
                )
        finally:
            self.current_run = None

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. `loss` is the top-k loss of all rows, at training's share."""
        if not kwargs.get("_use_cached_eval_dataset"):  # `fit` has checked its own.
            pixels.require_expected_images(self.encoder, x, "x")
            self.origin.require_like(x, "x")
        results = super().evaluate(x, *args, **kwargs)
        if math.isnan(results["loss"] if isinstance(results, dict) else results[0]):
            raise ValueError(
                "The evaluation loss is NaN. Inputs must be finite, and labels whole "
                f"numbers from 0 to {self.num_classes - 1}."
            )
        return results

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
                raise arguments.refuse("top_k", rule, self.top_k)
            return self.top_k
        if self.top_k_share is None:
            raise ValueError(
                'top_k="auto" has no k before `fit`: fit, or give `top_k`.'
            )
        return max(1, round(self.top_k_share * labeled_rows))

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

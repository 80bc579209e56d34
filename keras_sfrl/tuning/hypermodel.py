"""`FairContrastiveHyperModel`: the Keras model, for KerasTuner's own tuners."""

import zlib
from collections.abc import Callable
from typing import Any

import keras
import keras_tuner
import numpy as np
from keras import tree
from keras_tuner import HyperParameters
from keras_tuner.errors import FailedTrialError, FatalValueError

from keras_sfrl import checks
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.streams import sources
from keras_sfrl.streams.labeled import classes_of, read_labeled, split_in_order
from keras_sfrl.streams.labeled_set import LabeledSet
from keras_sfrl.streams.unlabeled import DEFAULT_BATCH_SIZE
from keras_sfrl.tuning import space
from keras_sfrl.tuning.objective import objective

Maker = Callable[[HyperParameters], keras.Layer]
_UNNAMED = "default_objective"  # That of a tuner which was given none.
_MARK = "_trained_in_a_trial"


class FairContrastiveHyperModel(keras_tuner.HyperModel):
    """Searches k, the temperature, both learning rates, head steps and augmentation.

    Give the tuner `objective="val_loss"`. In a search that is not the trial's own top-k
    loss, which a larger k would lower, but one that means the same in every trial.

    Args:
        make_encoder: takes `hp` and returns a new encoder. It may declare choices.
        make_augmenter: likewise. One of `sfrl.augmenters` is made milder or stronger
            by `augmentation_strength`; any other declares its own strength.
        num_classes: the number of classes.
        seed: the same for every trial, so that they differ by their settings alone.
        **fixed: a value for any of `top_k`, `temperature`, `learning_rate`,
            `head_learning_rate`, `head_steps` and `augmentation_strength`, which is
            then not searched, or any other argument of `FairContrastiveModel`.
    """

    def __init__(
        self,
        make_encoder: Maker,
        make_augmenter: Maker,
        num_classes: int,
        *,
        seed: int = 0,
        name: str | None = None,
        tunable: bool = True,
        **fixed: Any,
    ) -> None:
        super().__init__(name=name, tunable=tunable)
        makers = {"make_encoder": make_encoder, "make_augmenter": make_augmenter}
        if isinstance(fixed.get("projector"), keras.Layer):
            rule = '"auto", None, or a function that takes `hp` and makes a new layer'
            raise checks.refuse("projector", rule, fixed["projector"])
        for argument, make in makers.items():
            if isinstance(make, keras.Layer) or not callable(make):
                rule = "a function that takes `hp` and makes a new layer"
                raise checks.refuse(argument, rule, make)
        self.make_encoder, self.make_augmenter = make_encoder, make_augmenter
        self.num_classes, self.seed, self.fixed = num_classes, seed, fixed

    def build(self, hp: HyperParameters) -> FairContrastiveModel:
        def choose(name: str) -> Any:
            return space.choose(hp, name, self.fixed)

        encoder, augmenter = self._new_encoder(hp), self.make_augmenter(hp)
        if space.has_strength(augmenter):
            augmenter = space.with_strength(augmenter, choose("augmentation_strength"))
        elif "augmentation_strength" in self.fixed:
            raise ValueError(
                "`augmentation_strength` applies only to `sfrl.augmenters`. "
                f"Received: a {type(augmenter).__name__}"
            )
        settings = {k: v for k, v in self.fixed.items() if k not in space.SPACE}
        settings |= {k: choose(k) for k in ("top_k", "temperature", "head_steps")}
        if callable(settings.get("projector")):
            settings["projector"] = settings["projector"](hp)
        model = FairContrastiveModel(
            encoder, augmenter, self.num_classes, seed=self.seed, **settings
        )
        rates = choose("learning_rate"), choose("head_learning_rate")
        model.compile(*(keras.optimizers.Adam(float(rate)) for rate in rates))
        return model

    def _new_encoder(self, hp: HyperParameters) -> keras.Layer:
        """Shared weights would let each trial start from the last one's training."""
        encoder = self.make_encoder(hp)
        if any(hasattr(weight, _MARK) for weight in encoder.trainable_weights):
            raise FatalValueError(
                "`make_encoder` returned weights that an earlier trial trained. Make "
                "or load the encoder inside it."
            )
        return encoder

    def fit(
        self,
        hp: HyperParameters,
        model: FairContrastiveModel,
        unlabeled: Any = None,
        labeled: Any = None,
        *,
        validation_data: Any = None,
        validation_split: float | None = None,
        callbacks: list | None = None,
        **options: Any,
    ) -> dict[str, float] | keras.callbacks.History:
        """Takes what the model's `fit` takes. Returns the trial's logs.

        With no `validation_data`, a fifth of each class of `labeled` is held back, or
        else its `validation_split`: the same rows in every trial.
        """
        goal = next((c.objective for c in callbacks or () if _keeps_best(c)), None)
        try:
            if goal is not None and goal.name == "val_top_k_loss":
                raise ValueError(
                    "A trial's own top-k loss falls as k grows, so it cannot compare "
                    'trials. Use objective="val_loss".'
                )
            checks.whole_number("epochs", options.get("epochs", 1), least=1)
            if validation_data is None:
                rows = LabeledSet(labeled, self.num_classes)
                if rows.is_random:
                    raise ValueError(
                        "`labeled` gives other rows on each pass, so no trial could be "
                        "judged on the same ones: pass `validation_data`."
                    )
                model.origin.learn(labeled, None, self.num_classes)
                labeled, held = _hold_back(rows.whole, validation_split or 0.2)
                if rows.streamed_size:
                    options.setdefault("labeled_batch_size", rows.streamed_size)
            elif validation_split:
                raise ValueError(
                    "Pass `validation_data` or `validation_split`, not both."
                )
            else:
                held, _ = read_labeled(
                    validation_data, self.num_classes, "validation_data"
                )
        except ValueError as error:  # No other trial would fare better.
            raise FatalValueError(str(error)) from error

        is_unnamed = goal is not None and goal.name == _UNNAMED
        size = options.get("validation_batch_size") or DEFAULT_BATCH_SIZE
        judge = _Judge(held, size, ["val_loss", *[_UNNAMED] * is_unnamed])
        try:
            history = model.fit(
                unlabeled,
                labeled,
                validation_data=tuple(held),
                callbacks=[judge, *(callbacks or ())],
                **options,
            )
        except FloatingPointError as error:
            raise FailedTrialError(str(error)) from error
        finally:
            for weight in model.encoder.trainable_weights:
                setattr(weight, _MARK, True)
        if not is_unnamed:
            return history
        best = np.argmin(history.history["val_loss"])
        return {name: float(values[best]) for name, values in history.history.items()}


def _keeps_best(callback: keras.callbacks.Callback) -> bool:
    """The tuner's own callback: all that a hypermodel sees of the objective."""
    return isinstance(getattr(callback, "objective", None), keras_tuner.Objective)


def _hold_back(rows: Labeled, share: float) -> tuple[Labeled, Labeled]:
    """Chosen by their bytes, since a stream may come in a new order for each trial."""
    if not 0 < share < 1:
        raise checks.refuse("validation_split", "between 0 and 1", share)
    parts = zip(*tree.flatten(rows.x), strict=True)
    lots = [zlib.crc32(b"".join(part.tobytes() for part in row)) for row in parts]
    trained, held = split_in_order(rows, np.argsort(lots, kind="stable"), share)
    if len(held.y) == 0:
        raise ValueError(f"{len(lots)} labeled rows are too few to hold any back.")
    shuffled = np.random.default_rng(0).permutation(len(trained.y))
    return sources.take_rows(trained, shuffled), held


class _Judge(keras.callbacks.Callback):
    """Puts the objective in the logs, before any other callback reads them."""

    def __init__(self, held: Labeled, batch_size: int, names: list[str]) -> None:
        super().__init__()
        self._held, self._batch_size, self._names = held, batch_size, names

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        held = self._held
        probabilities = self.model.predict(held.x, self._batch_size, verbose=0)
        logits = np.log(np.maximum(probabilities, 1e-30))
        value = objective(logits, classes_of(held), held.weights)
        logs.update(dict.fromkeys(self._names, value))

"""One call of `fit`, as a callback: it pre-trains, fixes k, and watches for NaN."""

import functools
import math
from typing import TYPE_CHECKING, Any

import keras

from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import start_at
from keras_sfrl.method.networks import Labeled
from keras_sfrl.model import arguments, building, pretraining, shards, sources
from keras_sfrl.model.labeled import Redraw
from keras_sfrl.model.progress import PRETRAINING
from keras_sfrl.model.training_data import TrainingData

if TYPE_CHECKING:
    from keras_sfrl.model.fair_model import FairContrastiveModel


class Run(keras.callbacks.Callback):
    """It goes last among the callbacks, so that a backup is restored before it acts."""

    async_safe = True  # Lets the device run ahead of the check for NaN.

    def __init__(
        self,
        model: "FairContrastiveModel",
        data: TrainingData,
        pretrain_epochs: int | str,
        verbose: int | str,
    ) -> None:
        super().__init__()
        self._fair_model, self._data, self._epoch = model, data, 0
        self._verbose = 1 if isinstance(verbose, str) else verbose
        self._pretrain_epochs = arguments.whole_number(
            "pretrain_epochs", pretrain_epochs, least=0, or_else=["auto"]
        )
        self.identity = data.identity
        self.options = data.options | {
            "pretrain_epochs": self._pretrain_epochs,
            "classes": model.classes,
        }
        if isinstance(model.top_k, int):
            model.top_k_rows(data.labeled_batch_size)  # Raises now, if it is too large.

    def after(self, callbacks: Any) -> list[keras.callbacks.Callback]:
        """The user's callbacks that this process should run, and then itself."""
        if isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = callbacks.callbacks
        callbacks = keras.tree.flatten(callbacks or [])
        # First, so that a callback which saves the model finds it up to date.
        notes = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: self._note())
        return [notes, *shards.own_callbacks(callbacks, self._data.devices), self]

    def _note(self) -> None:
        origin = self._fair_model.origin
        origin.seen = self._seen_before  # A filter that grew in steps would be fuller.
        origin.note(self._data.images_so_far())

    def prepare_model(self) -> None:
        """Builds all state before Keras starts, which cannot read a step's data."""
        model, labeled = self._fair_model, self._data.labeled
        start_at(model, None)  # A run that was resumed has left its epoch there.
        model.prepare(labeled.x)
        if not model.progress.pretrained:
            sample = sources.take_rows(labeled.x, slice(32))
            building.require_same_scale(model.augmenter, sample)
        model.optimizer.build()
        building.build_metrics(model, labeled)

    def on_train_begin(self, logs: dict | None = None) -> None:
        model, size = self._fair_model, self._data.labeled_batch_size
        devices, where = self._data.devices, backend.device_name()
        if devices.count > 1:
            where = f"{devices.count} devices, the first {where}"
        self._say(f"Training on {where} ({keras.backend.backend()})")
        shards.require_alike(
            devices,
            "Call `keras.utils.set_random_seed` with one seed in each, before you make "
            "the encoder.",
            weights=model.weights,
            seed_or_progress=model.progress,
        )
        self._seen_before = model.origin.seen
        self._note()
        if not model.progress.pretrained:
            model.progress.reseed(model)
            self._pretrain()
            model.progress.pretrained = True
        elif self._pretrain_epochs:
            self._say("Pre-training is already done")
        k = model.top_k_rows(size)
        if model.top_k != "auto":
            model.progress.share = k / size
        model.retrace_if_changed(size)
        self._say(f"The top-k loss takes the hardest {k} of {size} labeled rows a step")

    def _pretrain(self) -> None:
        model, epochs = self._fair_model, self._pretrain_epochs
        chooses_k, stops_early = model.top_k == "auto", epochs == "auto"
        rng = model.progress.rng(PRETRAINING)
        trained = unseen = self._data.labeled
        redraw = self._data.redraw
        if stops_early or chooses_k:
            trained, unseen = pretraining.hold_out(trained, rng)
            # In a new order, the held-out rows could not be kept apart.
            redraw = redraw if self._data.keeps_order else None
            redraw = redraw and functools.partial(self._trained_part, redraw)

        trainer = pretraining.Pretrainer(
            model, model.algorithm(), self._data.labeled_batch_size
        )
        if epochs:
            self._say(f"Pre-training on {len(trained.y)} labeled rows")
            limit = pretraining.MAX_EPOCHS if stops_early else epochs
            stop_on = unseen if stops_early else None
            trainer.train(trained, limit, stop_on, rng, self._verbose, redraw)
        if chooses_k:
            error = (
                trainer.error(unseen)
                if epochs
                else trainer.probe_error(trained, unseen)
            )
            rows = len(unseen.y)
            self._say(f"The error on {rows} labeled rows not trained on is {error:.1%}")
            model.progress.share = pretraining.safe_share(
                error, rows, model.num_classes
            )

    def _trained_part(self, redraw: Redraw) -> Labeled:
        """A new draw of the same examples, as the same generator picks them."""
        rng = self._fair_model.progress.rng(PRETRAINING)
        return pretraining.hold_out(redraw(), rng)[0]

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch
        self._fair_model.progress.epochs += 1

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if math.isnan(logs["loss"]):
            when = f"in epoch {self._epoch + 1}, by step {batch + 1}"
            raise pretraining.non_finite_error(when)

    def _say(self, message: str) -> None:
        if self._verbose:
            print(message, flush=True)

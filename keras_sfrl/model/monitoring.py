"""What watches a call of `fit`: the user's callbacks, and the model's own."""

import math
from typing import Any

import keras

from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import start_at
from keras_sfrl.streams import shards
from keras_sfrl.streams.pairing import PairedStreams


class Callbacks(keras.callbacks.CallbackList):
    """They begin before pre-training, so that a checkpoint is restored by then."""

    def __init__(
        self,
        callbacks: Any,
        model: keras.Model,
        streams: PairedStreams,
        epochs: int,
        verbose: int,
    ) -> None:
        if isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = callbacks.callbacks
        users = shards.own_callbacks(
            keras.tree.flatten(callbacks or []), streams.devices
        )
        self._streams, self._notes = streams, _ImageNotes(streams)
        super().__init__(
            # One that saves the model must find its notes made, and no epoch begun.
            [self._notes, *users, _Watch()],
            add_history=True,
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=epochs,
            steps=streams.adapter.num_batches,
        )

    def begin(self) -> None:
        model, devices = self.model, self._streams.devices
        start_at(model, None)  # A run that was resumed has left its epoch there.
        super().on_train_begin()
        shards.require_alike(
            devices,
            "Call `keras.utils.set_random_seed` with one seed in each, before you make "
            "the encoder.",
            weights=model.weights,
            seed_or_progress=model.progress,
        )
        self._notes.begin()
        where = backend.device_name()
        if devices.count > 1:
            where = f"{devices.count} devices, the first {where}"
        say(self.params["verbose"], f"Training on {where} ({keras.backend.backend()})")

    def on_train_begin(self, logs: dict | None = None) -> None:
        """Keras calls this, by when they have begun."""

    def on_train_end(self, logs: dict | None = None) -> None:
        """Averages first: a callback may save the weights, or restore the best."""
        if self.params["epochs"]:
            self.model.optimizer.end_fit(self.model.progress)
        super().on_train_end(logs)


class _ImageNotes(keras.callbacks.Callback):
    """Notes which images training has seen."""

    def __init__(self, streams: PairedStreams) -> None:
        super().__init__()
        self._streams = streams

    def begin(self) -> None:
        self._seen_before = self.model.origin.seen
        self.on_epoch_end()

    def on_epoch_end(self, epoch: int = 0, logs: dict | None = None) -> None:
        origin = self.model.origin
        origin.seen = self._seen_before  # A filter that grew in steps would be fuller.
        origin.note(self._streams.images_so_far())


class _Watch(keras.callbacks.Callback):
    """Counts the epochs, and stops at NaN."""

    async_safe = True  # Lets the device run ahead of the check for NaN.

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch
        self.model.progress.epochs += 1

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if math.isnan(logs["loss"]):
            raise non_finite_error(f"in epoch {self._epoch + 1}, by step {batch + 1}")


def say(verbose: int, message: str) -> None:
    if verbose:
        print(message, flush=True)


def non_finite_error(when: str) -> FloatingPointError:
    return FloatingPointError(
        f"A loss, gradient or weight turned non-finite {when}. The model keeps its "
        "last finite weights. Look for NaN or unscaled values in the data, or lower "
        "the learning rate."
    )

"""The data arguments of `fit`: checked, then paired into the batches of each step."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_sfrl import checks
from keras_sfrl._types import Nested
from keras_sfrl.backends.devices import Devices
from keras_sfrl.backends.keras_internals import EpochAdapter
from keras_sfrl.method.networks import Labeled
from keras_sfrl.method.progress import LABELED_ORDER, UNLABELED_ORDER
from keras_sfrl.people import joined
from keras_sfrl.streams import pixels, shards, sources
from keras_sfrl.streams.identity import DataIdentity
from keras_sfrl.streams.labeled import (
    Redraw,
    classes_of,
    endless_batches,
    read_labeled,
    require_two_classes,
    split_validation,
    with_class_weight,
)
from keras_sfrl.streams.labeled_set import LabeledSet
from keras_sfrl.streams.origin import image_prints
from keras_sfrl.streams.unlabeled import DEFAULT_BATCH_SIZE, read_unlabeled
from keras_sfrl.streams.unusual import copies_in_a_pass

SMALLEST_AUTO_LABELED_BATCH = 32
_MOST_IMAGES_TO_NOTE = 2_000_000


def auto_labeled_rows(unlabeled_rows: int) -> int:
    return max(unlabeled_rows, SMALLEST_AUTO_LABELED_BATCH)


def pack(unlabeled: Nested, labeled: Labeled) -> tuple:
    """The data of a step. Keras takes its first part for the model's input."""
    return labeled.x, (labeled.y, labeled.weights), unlabeled


def unpack(data: tuple) -> tuple[Nested, Labeled]:
    x, (y, weights), unlabeled = data
    return unlabeled, Labeled(x, y, weights)


def _by_class(weights: dict) -> dict[int, float]:
    return {int(index): float(weight) for index, weight in weights.items()}


class PairedStreams:
    """
    Attributes:
        labeled: the labeled rows to train on, with their class weights.
        people: whose each of them is.
        is_picked: whether each was labeled for being hard, and so is no sample.
        labeled_batch_size: how many of them each step takes.
        redraw: gives them anew, if their stream is random.
        keeps_order: whether it gives them in the same order.
        identity, options: what a checkpoint knows this data and these arguments by.
        adapter: what Keras's `fit` takes as `x`.
        validation_arguments: what it takes about validation.
    """

    def __init__(
        self,
        model: keras.Model,
        unlabeled: Any,
        labeled: Any,
        devices: Devices,
        *,
        entity: Any,
        picked: Any,
        batch_size: int | None,
        labeled_batch_size: int | str,
        steps_per_epoch: int | None,
        shuffle: bool | None,
        class_weight: dict[int, float] | None,
        validation_data: Any,
        validation_split: float,
        validation_steps: int | None,
        validation_batch_size: int | None,
    ) -> None:
        checks.whole_number("batch_size", batch_size, least=1, or_else=[None])
        checks.whole_number(
            "labeled_batch_size", labeled_batch_size, least=1, or_else=["auto"]
        )
        checks.whole_number("steps_per_epoch", steps_per_epoch, least=1, or_else=[None])
        checks.one_of("shuffle", shuffle, (None, True, False))
        self._model, self._shuffle = model, shuffle is not False
        self.devices = devices

        pairs = (
            pair
            for pair in (labeled, validation_data)
            if isinstance(pair, tuple | list)
        )
        sources.require_same_columns(unlabeled, *(pair[0] for pair in pairs if pair))

        rows_read = LabeledSet(labeled, model.num_classes)
        streamed_size, self.keeps_order = rows_read.streamed_size, rows_read.keeps_order
        if validation_split:
            if validation_data is not None:
                raise ValueError(
                    "Pass `validation_data` or `validation_split`, not both."
                )
            if not self.keeps_order:
                raise ValueError(
                    "`labeled` gives other rows in another order on each pass, so no "
                    "part of it can be kept apart: pass `validation_data`, or drop its "
                    "`.shuffle`, as `fit` shuffles it."
                )
            validation_data = tuple(
                split_validation(rows_read.whole, validation_split)[1]
            )

        def trained_part(rows: Labeled) -> Labeled:
            if validation_split:
                rows, _ = split_validation(rows, validation_split)
            if class_weight is None:
                return rows
            return with_class_weight(rows, class_weight, model.num_classes)

        self.labeled = trained_part(rows_read.whole)
        for name, given in ("entity", entity), ("picked", picked):
            is_per_row = np.shape(given) == (len(self.labeled.y),)
            if given is not None and (
                streamed_size or validation_split or not is_per_row
            ):
                raise ValueError(
                    f"`{name}` must hold a value for each row of the arrays in "
                    "`labeled`. It goes with `validation_data`, and not with "
                    "`validation_split`."
                )
        self.is_picked = np.zeros(len(self.labeled.y), bool)
        if picked is not None:
            self.is_picked = checks.flags("picked", picked)
        self.people = joined(entity)
        self.redraw: Redraw | None = None
        if rows_read.is_random:
            self.redraw = lambda: trained_part(rows_read.draw_whole())
        require_two_classes(self.labeled)

        self._unlabeled = read_unlabeled(
            unlabeled, self.labeled.x, batch_size, steps_per_epoch, shuffle, devices
        )
        self._check_value_range()
        self._prints: list[np.ndarray] = []
        self._noted = 0
        self._note(self.labeled.x)
        own = None if shards.is_own_shard(unlabeled, devices) else unlabeled
        self.identity = DataIdentity(rows_read, own, self._unlabeled.sample)
        rows = sources.row_count(self._unlabeled.first_batch) * devices.processes
        if rows == 1:
            warnings.warn(
                "A batch of `unlabeled` has one row, so it has no negatives and its "
                "step moves nothing. Use batches of two rows or more.",
                stacklevel=3,
            )
        wanted = self._labeled_rows(labeled_batch_size, streamed_size, rows)
        self.labeled_batch_size = shards.trimmed(
            min(len(self.labeled.y), wanted), devices.count, "labeled"
        )
        self._copies = None
        is_sampled = self._shuffle and self.labeled_batch_size < len(self.labeled.y)
        # A given k could hold nothing but repeats, and collapse the model.
        wants_repeats = model.repeat_unusual and model.top_k == "auto"
        if wants_repeats and is_sampled and self.redraw is None:
            self._copies = copies_in_a_pass(self.labeled.x, classes_of(self.labeled))
        self.options: dict[str, Any] = {
            "batch_size": batch_size or DEFAULT_BATCH_SIZE,
            "labeled_batch_size": streamed_size or labeled_batch_size,
            "steps_per_epoch": self._unlabeled.steps_per_epoch,
            "shuffle": self._shuffle,
            "class_weight": class_weight and _by_class(class_weight),
            "validation_split": validation_split,
        }
        self.adapter = EpochAdapter(
            self._epoch, self._unlabeled.steps_per_epoch, self._batch_spec()
        )
        self.validation_arguments = self._validation(
            validation_data, validation_steps, validation_batch_size, batch_size
        )
        validation = self.validation_arguments.get("validation_data")
        shards.require_alike(
            devices,
            "Only `unlabeled` may be sharded: give each all the rest, in one order.",
            labeled_rows=self.labeled,
            validation_rows=validation if isinstance(validation, tuple) else None,
            batches=(rows, self.labeled_batch_size, self._unlabeled.steps_per_epoch),
        )

    def _note(self, x: Nested) -> None:
        if self._noted < _MOST_IMAGES_TO_NOTE and len(prints := image_prints(x)):
            self._prints.append(prints)
            self._noted += len(prints)

    def images_so_far(self) -> np.ndarray:
        """The fingerprints of those that have been handed to training."""
        return np.concatenate([np.empty(0, "uint64"), *self._prints])

    def _check_value_range(self) -> None:
        streams = {"labeled": self.labeled.x, "unlabeled": self._unlabeled.first_batch}
        pixels.require_alike(**streams)
        for name, images in streams.items():
            for layer in self._model.encoder, self._model.augmenter:
                pixels.require_expected_images(layer, images, name)

    def _labeled_rows(
        self, requested: int | str, streamed_size: int | None, unlabeled_rows: int
    ) -> int:
        if isinstance(requested, str):
            if streamed_size is not None:
                return streamed_size
            # A number of rows means little against a batch that the user never chose.
            if self._model.whole_labeled_set or isinstance(self._model.top_k, int):
                return len(self.labeled.y)
            return auto_labeled_rows(unlabeled_rows)
        if streamed_size is not None:
            raise sources.makes_own_batches("labeled", "labeled_batch_size", requested)
        return int(requested)

    def _validation(
        self, data: Any, steps: int | None, size: int | None, training_size: int | None
    ) -> dict[str, Any]:
        name, num_classes = "validation_data", self._model.num_classes
        if data is None:
            if steps is not None or size is not None:
                raise ValueError(
                    "`validation_steps` and `validation_batch_size` need "
                    "`validation_data` or `validation_split`."
                )
            return {}
        if not sources.is_stream(data):
            data = tuple(read_labeled(data, num_classes, name)[0])
            size = size or training_size or DEFAULT_BATCH_SIZE
        elif size is not None:
            raise sources.makes_own_batches(name, "validation_batch_size", size)
        elif steps is None and sources.Stream.is_endless(data):
            raise ValueError(f"`{name}` is endless: pass `validation_steps`.")
        elif not isinstance(data, Iterator):  # A generator has no batch to spare.
            read_labeled(sources.Stream(data, name).first_batch, num_classes, name)
        pixels.require_expected_images(self._model.encoder, data, name)
        return {name: data, "validation_steps": steps, "validation_batch_size": size}

    def _batch_spec(self) -> tuple:
        def spec(arrays: Nested, rows: int | None) -> Nested:
            return tree.map_structure(
                lambda a: keras.KerasTensor((rows, *a.shape[1:]), a.dtype.name), arrays
            )

        return pack(
            spec(self._unlabeled.first_batch, self._unlabeled.fixed_batch_size),
            spec(self.labeled, self.labeled_batch_size // self.devices.processes),
        )

    @property
    def repeated_share(self) -> float:
        """The share of the labeled draws that are repeats of unusual images."""
        return 0.0 if self._copies is None else float(1 - 1 / self._copies.mean())

    def _epoch(self) -> Iterator[tuple]:
        progress = self._model.progress
        number = max(0, progress.epochs - 1)
        unlabeled = self._unlabeled.epoch(
            number, lambda pass_number: progress.rng(UNLABELED_ORDER, pass_number)
        )
        rng = progress.rng(LABELED_ORDER, number) if self._shuffle else None
        size = self.labeled_batch_size
        labeled = endless_batches(self.labeled, size, rng, self.redraw, self._copies)
        for batch in unlabeled:
            self._note(batch)
            yield pack(batch, shards.own_part(next(labeled), self.devices))

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        """Reports trouble with the streams in our words, rather than the trainer's."""
        try:
            with warnings.catch_warnings():
                if self.adapter.num_batches is None or self.devices.count > 1:
                    # Keras 3.15 warns at the normal end of a stream of unknown length,
                    # and any Keras if a last batch was too short to share.
                    warnings.filterwarnings("ignore", "Your input ran out of data")
                yield
        except Exception:
            if self.adapter.error is not None:
                raise self.adapter.error from None
            raise

"""The unlabeled examples, an epoch at a time."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import keras
import numpy as np
from keras import tree

from keras_sfrl._types import Nested
from keras_sfrl.backends.devices import Devices
from keras_sfrl.streams import shards, sources

DEFAULT_BATCH_SIZE = 256
RngOfPass = Callable[[int], np.random.Generator]


class Unlabeled(Protocol):
    first_batch: Nested
    sample: Nested
    """A stream's first batch, whole, if all processes read that stream."""
    steps_per_epoch: int | None
    fixed_batch_size: int | None

    def epoch(self, number: int, rng_of_pass: RngOfPass) -> Iterator[Nested]: ...


def read_unlabeled(
    source: Any,
    like: Nested,
    batch_size: int | None,
    steps_per_epoch: int | None,
    shuffle: bool | None,
    devices: Devices,
) -> Unlabeled:
    """This process's part of each batch.

    `source` is checked against `like`, the labeled inputs, and against the options.
    """
    if shards.is_own_shard(source, devices):
        local = Devices(devices.count // devices.processes)
        own = read_unlabeled(source, like, batch_size, steps_per_epoch, shuffle, local)
        return _OwnShard(own)
    if not sources.is_stream(source):
        arrays = _match(sources.as_arrays(source, "unlabeled"), like)
        size = batch_size or DEFAULT_BATCH_SIZE
        return _Arrays(arrays, size, steps_per_epoch, shuffle is not False, devices)

    kind, can_shuffle = type(source).__name__, False
    if batch_size is not None:
        raise sources.makes_own_batches("unlabeled", "batch_size", batch_size)
    if sources.Stream.is_endless(source):
        if steps_per_epoch is None:
            raise ValueError(
                "`unlabeled` is endless: pass `steps_per_epoch`, or drop `.repeat()`."
            )
    elif isinstance(source, keras.utils.PyDataset):
        can_shuffle = True
    if shuffle and not can_shuffle:
        raise ValueError(
            f"`fit` cannot shuffle `unlabeled` ({kind}): shuffle it where it is made, "
            "and leave `shuffle` out. Received: shuffle=True"
        )
    stream = sources.Stream(source, "unlabeled", can_shuffle and shuffle is not False)
    return _Batches(stream, like, steps_per_epoch, devices)


def _match(examples: Nested, like: Nested) -> Nested:
    """`examples`, once they are seen to be laid out as the labeled inputs are."""

    def layout(arrays: Nested) -> dict:
        return {path: a.shape[1:] for path, a in tree.flatten_with_path(arrays)}

    def describe(arrays: Nested) -> Nested:
        return tree.map_structure(lambda array: f"shape {array.shape}", arrays)

    if layout(examples) == layout(like):
        return examples
    advice = "Is a dataset's `.batch(size)` missing?"
    if isinstance(examples, tuple) and layout(examples[0]) == layout(like):
        if len(examples) == 1:
            return examples[0]
        advice = "Drop its labels, for example with `.map(lambda x, y: x)`."
    raise ValueError(
        f"`unlabeled` must hold inputs alone, shaped like those of `labeled`. {advice} "
        f"Received: {describe(examples)}, against {describe(like)}"
    )


class _Arrays:
    """Each batch follows from the seed and its number, so that a run can resume."""

    sample = None

    def __init__(
        self,
        arrays: Nested,
        batch_size: int,
        steps: int | None,
        shuffle: bool,
        devices: Devices,
    ) -> None:
        self._arrays, self._shuffle, self._devices = arrays, shuffle, devices
        self._rows = sources.row_count(arrays)
        if self._rows == 0:
            raise ValueError("`unlabeled` has no rows.")
        sources.require_finite(arrays, "unlabeled")
        self._taken = shards.trimmed(self._rows, devices.count, "unlabeled")
        size = shards.trimmed(min(batch_size, self._rows), devices.count, "unlabeled")
        self._size, self._steps_per_pass = size, -(-self._taken // size)
        self.steps_per_epoch: int | None = steps or self._steps_per_pass
        self.first_batch = self._take(np.arange(size))
        is_even = self._taken % size == 0
        self.fixed_batch_size = size // devices.processes if is_even else None

    def _take(self, rows: np.ndarray) -> Nested:
        own = shards.own_part(rows, self._devices)
        return sources.in_floatx(sources.take_rows(self._arrays, own))

    def _rows_of_pass(self, rng: np.random.Generator) -> list[np.ndarray]:
        order = rng.permutation(self._rows) if self._shuffle else np.arange(self._rows)
        return np.split(
            order[: self._taken], range(self._size, self._taken, self._size)
        )

    def epoch(self, number: int, rng_of_pass: RngOfPass) -> Iterator[Nested]:
        steps = self.steps_per_epoch or 0
        first_pass, skip = divmod(number * steps, self._steps_per_pass)
        passes = map(self._rows_of_pass, map(rng_of_pass, itertools.count(first_pass)))
        batches = itertools.chain.from_iterable(passes)
        return map(self._take, itertools.islice(batches, skip, skip + steps))


class _Batches:
    def __init__(
        self, stream: sources.Stream, like: Nested, steps: int | None, devices: Devices
    ) -> None:
        self._stream, self._like, self._steps = stream, like, steps
        self._devices = devices
        self.sample = first = self._check(stream.first_batch)
        sources.require_finite(first, "unlabeled")
        shards.trimmed(sources.row_count(first), devices.count, "unlabeled")
        (self.first_batch,) = self._own_parts(iter([first]))
        self.steps_per_epoch = steps or stream.num_batches
        self.fixed_batch_size: int | None = None
        passes = (self._one_pass() for _ in itertools.count())
        self._repeated = itertools.chain.from_iterable(passes)

    def _check(self, batch: Nested) -> Nested:
        return sources.in_floatx(_match(batch, self._like))

    def _own_parts(self, batches: Iterator[Nested]) -> Iterator[Nested]:
        for batch in shards.trimmed_batches(batches, self._devices.count):
            yield shards.own_part(batch, self._devices)

    def _one_pass(self) -> Iterator[Nested]:
        return self._own_parts(map(self._check, self._stream.one_pass()))

    def epoch(self, number: int, rng_of_pass: RngOfPass) -> Iterator[Nested]:
        if self._steps is None:
            return self._one_pass()
        return itertools.islice(self._repeated, self._steps)


class _OwnShard:
    """Shards may differ in length, yet all must take equally many steps of one size."""

    sample = None

    def __init__(self, own: Unlabeled) -> None:
        self._own = own
        self._rows = shards.least(sources.row_count(own.first_batch))
        self.steps_per_epoch: int | None = shards.least(own.steps_per_epoch or 0)
        if not self.steps_per_epoch:
            raise ValueError(
                "Each process reads its own shard of `unlabeled`, whose length is not "
                "known: pass `steps_per_epoch`."
            )
        self.first_batch = sources.take_rows(own.first_batch, slice(self._rows))
        self.fixed_batch_size: int | None = self._rows

    def epoch(self, number: int, rng_of_pass: RngOfPass) -> Iterator[Nested]:
        epochs = (self._own.epoch(n, rng_of_pass) for n in itertools.count(number))
        full = (
            sources.take_rows(batch, slice(self._rows))
            for batch in itertools.chain.from_iterable(epochs)
            if sources.row_count(batch) >= self._rows
        )
        return itertools.islice(full, self.steps_per_epoch)

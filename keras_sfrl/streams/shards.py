"""What each device and process gets of the data, and what all must have alike."""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl._types import Nested
from keras_sfrl.backends import backend
from keras_sfrl.backends.devices import Devices
from keras_sfrl.backends.keras_internals import is_tf_dataset
from keras_sfrl.streams.sources import row_count, take_rows

_WRITERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
)


def trimmed(rows: int, devices: int, name: str) -> int:
    """The most rows that the devices can share evenly."""
    if rows < devices:
        raise ValueError(
            f"A batch of `{name}` must have a row for each of the {devices} devices. "
            f"Received: {rows} rows"
        )
    return rows - rows % devices


def trimmed_batches(batches: Iterator[Nested], devices: int) -> Iterator[Nested]:
    for batch in batches:
        spare = (rows := row_count(batch)) % devices
        if rows >= devices or devices == 1:
            yield take_rows(batch, slice(rows - spare)) if spare else batch


def own_part(batch: Nested, devices: Devices) -> Nested:
    """This process's rows, of a batch that all processes have."""
    if devices.processes == 1:
        return batch
    size = row_count(batch) // devices.processes
    return take_rows(batch, slice(devices.process * size, (devices.process + 1) * size))


def is_own_shard(source: Any, devices: Devices) -> bool:
    """Whether each process was given rows of its own."""
    if devices.processes == 1:
        return False
    if is_tf_dataset(source):
        policy = source.options().experimental_distribute.auto_shard_policy
        if policy.name == "OFF":
            return True
    return not devices.auto_shard


def own_callbacks(callbacks: list, devices: Devices) -> list:
    """Keras's callbacks would all write to one file, from every process at once."""
    if devices.processes == 1:
        return callbacks
    if any(isinstance(c, keras.callbacks.BackupAndRestore) for c in callbacks):
        raise ValueError(
            "With several processes, BackupAndRestore's files do not survive the death "
            "of one. Use `keras_sfrl.callbacks.Checkpoint`."
        )
    return [c for c in callbacks if devices.process == 0 or not isinstance(c, _WRITERS)]


def least(number: int) -> int:
    """Of all processes."""
    return int(backend.exchange(np.array(number, "int32")).min())


def require_alike(devices: Devices, advice: str, **things: Nested) -> None:
    """Processes that differ would train on in silence, or wait for each other."""
    if devices.processes == 1:
        return
    checksums = backend.exchange(np.array([*map(_checksum, things.values())], "uint32"))
    differing = list(itertools.compress(things, np.ptp(checksums, axis=0)))
    if differing:
        names = " and ".join(differing).replace("_", " ")
        raise ValueError(f"The processes differ in their {names}. {advice}")


def _checksum(values: Nested) -> int:
    checksum = 0
    for value in tree.flatten(values):
        is_array = hasattr(value, "shape")
        array = ops.convert_to_numpy(value) if is_array else np.array(repr(value))
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum

"""`keras.distribution.DataParallel`, in one process or several.

XLA sees one program over whole batches and partitions it, so batch statistics and
random draws are those of one device. All it needs to be told is where rows belong.
"""

import contextlib
import copy
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils
from keras.distribution import DataParallel, TensorLayout

from keras_sfrl._types import Nested
from keras_sfrl.backends.devices import Devices, unsupported

_mesh: ContextVar[jax.sharding.Mesh | None] = ContextVar("mesh", default=None)


def devices(model: keras.Model) -> Devices:
    distribution, (index, processes) = keras.distribution.distribution(), process()
    if distribution is None:
        if processes > 1:
            raise unsupported("`jax.distributed` with no distribution set")
        return Devices()
    if not isinstance(distribution, DataParallel):
        raise unsupported(type(distribution).__name__)
    mesh = distribution.device_mesh.backend_mesh
    owners = [device.process_index for device in mesh.devices.flat]
    if len(mesh.shape) > 1 or np.ptp(np.bincount(owners, minlength=processes)):
        raise ValueError(
            "The mesh must have one axis, and equally many devices of each process. "
            f"Received: shape {mesh.devices.shape}, of the processes {owners}"
        )
    if model.steps_per_execution > 1:
        raise ValueError("Under DataParallel, `steps_per_execution` must be 1.")
    return Devices(mesh.size, processes, index, distribution.auto_shard_dataset)


def process() -> tuple[int, int]:
    return jax.process_index(), jax.process_count()


def exchange(numbers: np.ndarray) -> np.ndarray:
    return multihost_utils.process_allgather(numbers)


def _data_parallel() -> DataParallel | None:
    distribution = keras.distribution.distribution()
    return distribution if isinstance(distribution, DataParallel) else None


def scope(model: keras.Model) -> contextlib.AbstractContextManager:
    """Keras would shard the labeled and the validation rows too."""
    if (distribution := copy.copy(_data_parallel())) is None:
        return contextlib.nullcontext()
    distribution.auto_shard_dataset = False
    return distribution.scope()


class _WholeBatches(DataParallel):
    def get_data_layout(self, data_shape: tuple) -> TensorLayout:
        return TensorLayout([None] * len(data_shape), self.device_mesh)


def whole_batches() -> contextlib.AbstractContextManager:
    """Keras fails on a batch that does not divide evenly, as the last seldom does."""
    if (distribution := _data_parallel()) is None:
        return contextlib.nullcontext()
    return _WholeBatches(distribution.device_mesh, auto_shard_dataset=False).scope()


def on_all_devices(function: Callable) -> Callable:
    """Lets `spread` act while `function` is traced. Each device gets all results."""

    def traced(*arguments: Nested) -> Any:
        distribution = _data_parallel()
        token = _mesh.set(distribution and distribution.device_mesh.backend_mesh)
        try:
            return _placed(function(*arguments), by_row=False)
        finally:
            _mesh.reset(token)

    return traced


def spread(function: Callable, x: Nested) -> Nested:
    # The result is split too, or XLA may gather the rows before the last layers.
    return _placed(split(function(split(x))), by_row=False)


def split(rows: Nested) -> Nested:
    return _placed(rows, by_row=True)


def _placed(tensors: Nested, by_row: bool) -> Nested:
    if (mesh := _mesh.get()) is None:
        return tensors
    axes = jax.sharding.PartitionSpec(*mesh.axis_names[:by_row])
    sharding = jax.sharding.NamedSharding(mesh, axes)
    return jax.lax.with_sharding_constraint(tensors, sharding)

"""Feeds NumPy batches to TensorFlow's trainer.

`Dataset.from_generator` would do, but it retunes malloc for the whole process. Each
step's tensors then cost thousands of page faults, a fifth of a small step's time.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf
from keras import tree

from keras_sfrl._types import Nested, Tensor


class WholeBatches(tf.distribute.DistributedDataset):
    """Keras takes it for distributed already, and hands each batch to all replicas."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator:
        return iter(self._dataset)


def dataset_of(batches: Callable[[], Iterator], spec: Nested) -> Iterable:
    """Each pass over the dataset calls `batches` anew."""
    specs = tree.flatten(spec)
    # By number, because one pass may still be prefetching when the next starts.
    passes: dict[int, Iterator] = {}
    numbers = itertools.count()

    def start() -> np.int64:
        passes[number := next(numbers)] = batches()
        return np.int64(number)

    def fetch(number: np.int64) -> list:
        batch = next(passes[int(number)], None)
        parts = [0] * len(specs) if batch is None else tree.flatten(batch)
        arrays = (np.asarray(p, s.dtype) for p, s in zip(parts, specs, strict=True))
        return [batch is not None, *arrays]

    def shaped(_: Tensor, *parts: Tensor) -> Nested:
        tensors = map(tf.ensure_shape, parts, (part.shape for part in specs))
        return tree.pack_sequence_as(spec, list(tensors))

    dtypes = ["bool", *(part.dtype for part in specs)]
    options = tf.data.Options()
    # A warm start would advance the iterators that Keras throws away.
    options.experimental_warm_start = False
    # Or the maps would run in parallel, and call one generator from several threads.
    options.experimental_optimization.map_parallelization = False
    return WholeBatches(
        tf.data.Dataset.range(1)
        .map(lambda _: tf.numpy_function(start, [], "int64"))
        .flat_map(lambda number: tf.data.Dataset.from_tensors(number).repeat())
        .map(lambda number: tuple(tf.numpy_function(fetch, [number], dtypes)))
        .take_while(lambda has_batch, *_: tf.reshape(has_batch, []))
        .map(shaped)
        .prefetch(2)
        .with_options(options)
    )

"""Reads what users pass as data, whether arrays or batches, into NumPy."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_sfrl._types import Matrix, Nested
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import get_data_adapter, is_tf_dataset


class Selection:
    """Some rows of an array, which are copied only as they are indexed."""

    def __init__(
        self, array: Any, rows: np.ndarray | None = None, dtype: str | None = None
    ) -> None:
        self._array = array
        self._rows = np.arange(len(array)) if rows is None else rows
        self.dtype = np.dtype(dtype or array.dtype)
        self.shape, self.ndim = (len(self._rows), *array.shape[1:]), array.ndim

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(self._array[self._rows[rows]], self.dtype)


def is_stream(source: Any) -> bool:
    """Whether `source` yields batches, as opposed to holding arrays."""
    return not isinstance(source, dict | list | tuple) and not hasattr(source, "shape")


def as_arrays(data: Nested, name: str) -> Nested:
    """NumPy arrays of numbers with equally many rows. Large ones are not copied."""

    def convert(value: Any) -> Matrix:
        if isinstance(value, Selection):
            return value
        is_torch = hasattr(value, "detach")
        array = np.asarray(value.detach().cpu() if is_torch else value)
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise ValueError(
                f"`{name}` must hold dense arrays of numbers: encode text and dates, "
                'and cast a mixed table with `.astype("float32")`. '
                f"Received: {type(value).__name__} of dtype {array.dtype}"
            )
        if array.ndim == 0:
            raise ValueError(
                f"`{name}` must hold arrays with one row per example: batch a dataset "
                "with `.batch(size)`, and wrap a list in `np.array`. Received a scalar."
            )
        return array

    arrays = tree.map_structure(convert, tree.lists_to_tuples(data))
    lengths = {len(array) for array in tree.flatten(arrays)}
    if len(lengths) != 1:
        raise ValueError(
            f"The arrays in `{name}` must have equally many rows. "
            f"Received lengths: {sorted(lengths)}"
        )
    return arrays


def require_same_columns(*tables: Any) -> None:
    """Frames become arrays, so their columns are matched by position."""
    names = [list(table.columns) for table in tables if hasattr(table, "columns")]
    for other in names[1:]:
        if other != names[0]:
            raise ValueError(
                "All data frames must have the same columns in the same order. "
                f"Received: {names[0]} and {other}"
            )


def row_count(arrays: Nested) -> int:
    return len(tree.flatten(arrays)[0])


def take_rows(arrays: Nested, rows: np.ndarray | slice) -> Nested:
    return tree.map_structure(lambda array: array[rows], arrays)


def select_rows(arrays: Nested, rows: np.ndarray) -> Nested:
    """As `take_rows`, but a `Selection` stays one."""
    return tree.map_structure(
        lambda a: Selection(a, rows) if isinstance(a, Selection) else a[rows], arrays
    )


def in_floatx(arrays: Nested) -> Nested:
    def narrow(array: np.ndarray) -> np.ndarray:
        is_double = array.dtype == np.float64
        return array.astype(keras.config.floatx(), copy=False) if is_double else array

    return tree.map_structure(narrow, arrays)


def require_finite(arrays: Nested, name: str) -> None:
    for path, array in tree.flatten_with_path(arrays):
        step = max(1, 2**22 // max(1, array[:1].size))  # Bounds the temporary array.
        for start in range(0, len(array) if array.dtype.kind == "f" else 0, step):
            finite = np.isfinite(array[start : start + step])
            if not finite.all():
                index = np.argwhere(~finite)[0]
                index[0] += start
                where = name + "".join(f"[{key!r}]" for key in path)
                raise ValueError(
                    f"`{where}` must be finite: fill in or drop NaN and infinite "
                    f"values. Received: {array[index[0]][*index[1:]]} in row {index[0]}"
                    + (f", column {index[1]}" if array.ndim == 2 else "")
                )


def makes_own_batches(name: str, argument: str, value: Any) -> ValueError:
    return ValueError(
        f"`{name}` makes its own batches: set their size there, and leave `{argument}` "
        f"out. Received: {argument}={value}"
    )


class Stream:
    """A `tf.data.Dataset`, `PyDataset`, torch `DataLoader` or generator of batches."""

    def __init__(self, source: Any, name: str, shuffle: bool = False) -> None:
        self._source, self._name = source, name
        self._adapter = None
        if not isinstance(source, Iterator):
            try:
                with backend.whole_batches():
                    self._adapter = get_data_adapter(source, shuffle=shuffle)
            except ValueError as error:
                raise ValueError(
                    f"`{name}` must be arrays, a tf.data.Dataset, a PyDataset or a "
                    f"torch DataLoader. Received: {type(source).__name__}"
                ) from error
        self.num_batches = self._adapter.num_batches if self._adapter else None

        # The first pass starts now and is picked up later: no batch is read twice.
        self._started: Iterator | None = None
        batches = self.one_pass()
        self.first_batch = next(batches)
        self._started = itertools.chain([self.first_batch], batches)

    @staticmethod
    def is_endless(source: Any) -> bool:
        if is_tf_dataset(source):
            return int(source.cardinality()) == -1
        return isinstance(source, keras.utils.PyDataset) and source.num_batches is None

    def one_pass(self) -> Iterator[Nested]:
        started, self._started = self._started, None
        if started:
            yield from started
            return
        is_empty = True
        for batch in self._raw_batches():
            is_empty = False
            yield as_arrays(batch, self._name)
        if is_empty:
            raise ValueError(
                f"`{self._name}` yielded no batch. It is empty, or it is a generator "
                "that ran out: a generator can be read only once."
            )

    def _raw_batches(self) -> Iterator[Nested]:
        if self._adapter is None:
            yield from self._source
            return
        self._adapter.on_epoch_begin()
        try:
            # Keras's own conversion fails on the text that `as_arrays` should name.
            is_loader = hasattr(self._source, "collate_fn")
            yield from self._source if is_loader else self._adapter.get_numpy_iterator()
        finally:
            self._adapter.on_epoch_end()

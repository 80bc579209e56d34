"""Keras's calls, made to do the same on one device, on several, and in any process."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras

from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import RepairedTrainer
from keras_sfrl.files import new_file


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Keras makes variables as it saves, and JAX would wait for every process."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def _write_whole(
    write: Callable, path: Any, overwrite: bool, *args: Any, **kwargs: Any
) -> None:
    """Keras writes over the old file, so a kill or a full disk would lose both."""
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
    is_local_file = name.endswith((".keras", ".weights.h5")) and "://" not in name
    with _alone():
        if is_local_file and overwrite and not args and not kwargs:
            with new_file(path, overwrite) as draft:
                write(draft)
        else:
            write(path, overwrite, *args, **kwargs)


class BaseModel(RepairedTrainer):
    predict_function: Callable | None
    test_function: Callable | None

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with backend.whole_batches():
            return super().predict(*args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        with backend.whole_batches():
            outputs = super().predict_on_batch(x)
        # Under a TensorFlow strategy, Keras appends a copy for each further replica.
        rows = len(keras.tree.flatten(x)[0])
        return keras.tree.map_structure(lambda part: part[:rows], outputs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        with backend.whole_batches():
            return super().test_on_batch(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with backend.whole_batches():
            return super().evaluate(*args, **kwargs)

    def save(
        self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        _write_whole(super().save, filepath, overwrite, *args, **kwargs)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        _write_whole(super().save_weights, filepath, overwrite, *args, **kwargs)

    def make_predict_function(self, force: bool = False) -> None:
        if force or self.predict_function is None:
            super().make_predict_function(force=True)
            own = backend.make_predict_function(self, self.predict_function)
            self.predict_function = own

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force=True)
            self.test_function = backend.make_test_function(self, self.test_function)

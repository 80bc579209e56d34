"""Images from files or arrays, which are decoded only a batch at a time."""

import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_sfrl.export.image_bytes import resized
from keras_sfrl.images import image_files
from keras_sfrl.images.image_files import File

BATCH_SIZE = 32


class Photos:
    """
    Attributes:
        embedded: what is known of them by cache key. All their subsets share it.
        are_made_up: as for checking an export, where no cache may answer.
    """

    def __init__(
        self, items: Sequence, embedded: dict | None = None, are_made_up: bool = False
    ) -> None:
        self._items, self.are_made_up = items, are_made_up
        self.embedded = {} if embedded is None else embedded

    @classmethod
    def of(cls, images: Any) -> Self:
        """Paths, Pillow images, or arrays of pixels. A file's header is checked."""
        if getattr(images, "ndim", 1) not in (1, 3, 4) or not hasattr(
            images, "__len__"
        ):
            raise ValueError(
                "`X` must be a folder, a list of paths, or a uint8 array of shape "
                f"(images, height, width, channels). Received: {type(images).__name__} "
                f"of shape {getattr(images, 'shape', ())}"
            )
        if getattr(images, "ndim", 1) == 3 and images.shape[2] in (1, 3, 4):
            raise ValueError(
                f"`X` is one image, of shape {images.shape}: put it in a list."
            )
        return cls([*map(_checked, images)])

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, rows: np.ndarray) -> "Photos":
        return Photos([self._items[row] for row in rows], self.embedded)

    @property
    def _files(self) -> list[File]:
        return [item for item in self._items if isinstance(item, File)]

    def require_visible(self, bit_depth: int | None) -> None:
        image_files.checked_depth(bit_depth, image_files.peaks(self._files))

    def require_whole(self) -> None:
        _each(image_files.require_whole, self._files)

    @functools.cached_property
    def digests(self) -> list[bytes]:
        """Of each file's bytes, or each array's."""
        return _each(_digest, self._items)

    def batches(self, side: int, bit_depth: int | None) -> Iterator[np.ndarray]:
        """Square and in color. Each is decoded while the one before is in use."""
        read = functools.partial(_pixels, side=side, bit_depth=bit_depth or 16)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            ready = None
            for start in range(0, len(self), BATCH_SIZE):
                coming = threads.map(read, self._items[start : start + BATCH_SIZE])
                if ready is not None:
                    yield np.stack([*ready])
                ready = coming
            if ready is not None:
                yield np.stack([*ready])


class PixelFile:
    """An array of images in a nameless temporary file, for training to draw from."""

    dtype, ndim = np.dtype("uint8"), 4

    def __init__(self, photos: Photos, side: int, bit_depth: int | None) -> None:
        self.shape = (len(photos), side, side, 3)
        self._file, self._turn = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        for batch in photos.batches(side, bit_depth):
            self._file.write(batch.tobytes())

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with self._turn:
            for image, row in zip(images, rows, strict=True):
                self._file.seek(int(row) * image.nbytes)
                self._file.readinto(image.data)
        return images


def _checked(image: Any) -> File | np.ndarray:
    if isinstance(image, str | os.PathLike):
        return image_files.checked([image])[0]
    if isinstance(image, Image.Image):
        if image.mode.startswith(("I", "F")):
            raise ValueError("Give an image of over 8 bits by its file's path.")
        return np.asarray(image_files.as_shown(image.copy(), 16).convert("RGB"))
    pixels = np.asarray(image)
    has_shape = pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))
    if pixels.dtype != "uint8" or not has_shape or not pixels.size:
        raise ValueError(
            "An image must be a path, or uint8 pixels from 0 to 255 of shape (height, "
            "width, channels), with 1, 3 or 4 channels. Received: "
            + (
                f"{pixels.dtype} of shape {pixels.shape}"
                if pixels.ndim
                else repr(image)
            )
        )
    return pixels


def _each(function: Callable, items: Sequence) -> list:
    """In threads, some at a time, so that a failure does not wait for all others."""
    results: list = []
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for start in range(0, len(items), 8 * BATCH_SIZE):
            results += threads.map(function, items[start : start + 8 * BATCH_SIZE])
    return results


def _digest(image: File | np.ndarray) -> bytes:
    if isinstance(image, File):
        with Path(os.fsdecode(image.path)).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return hashlib.sha256(str(image.shape).encode() + image.tobytes()).digest()


def _pixels(image: File | np.ndarray, side: int, bit_depth: int) -> np.ndarray:
    if isinstance(image, File):
        pixels = image_files.decode(image.path, (side, side), 3, bit_depth)
    else:
        plain = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        pixels = np.asarray(image_files.as_shown(plain, 16).convert("RGB"))
    return _resizer(side)(pixels).numpy()


@functools.cache
def _resizer(side: int) -> Callable:
    """TensorFlow's, since an export must see the same pixels."""
    resize = tf.function(lambda image: resized(image, (side, side)), autograph=False)
    return resize.get_concrete_function(tf.TensorSpec((None, None, 3), "uint8"))

"""Finding image files, and decoding them as a viewer would show them."""

import contextlib
import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from keras_sfrl._types import Tensor
from keras_sfrl.serving.images import smallest_draft

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
# HEIC is listed so that such photos are refused by name, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_THUMBNAILS = "@eaDir"  # Synology's, beside every photo.


def names_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    # Unlike `Path.glob`, this skips hidden files and follows links to folders.
    found = glob.iglob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    names = [
        PurePath(name).as_posix()
        for name in found
        if name.lower().endswith(_SUFFIXES)
        and _THUMBNAILS not in name
        and not (folder / name).is_dir()
    ]
    if not names:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    return sorted(names)


def checked_paths(folder: Path, names: list[str]) -> list[bytes]:
    """Reads headers only. Better an error now than an hour into training."""
    paths = [os.fsencode((folder / name).absolute()) for name in names]
    for path in paths:
        with _opened(path):
            pass
    return paths


def lot(path: bytes, seed: int) -> float:
    """A draw from 0 to 1 that is the same for a copy, and under any name."""
    with Path(os.fsdecode(path)).open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(b"%d " % seed))
    return int.from_bytes(digest.digest()[:6]) / 2**48


def decode(path: Tensor, size: tuple[int, int], channels: int) -> Tensor:
    """With Pillow, which knows more formats than TensorFlow, and names a bad file."""

    def read(path: bytes) -> np.ndarray:
        with _opened(path) as image:
            image.draft(None, (smallest_draft(size),) * 2)
            shown = _as_shown(image).convert("RGB" if channels == 3 else "L")
            return np.atleast_3d(np.asarray(shown))

    pixels = tf.numpy_function(read, [path], "uint8", stateful=False)
    return tf.ensure_shape(pixels, (None, None, channels))


def _as_shown(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white.
        return Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA"))
    return image


@contextlib.contextmanager
def _opened(path: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
                raise ValueError("its 32-bit values have no known range")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = f"convert it to one of {', '.join(_FORMATS)}" if is_unknown else error
        raise ValueError(
            f"Cannot read the image {os.fsdecode(path)}: {cause}"
        ) from None

"""Finding image files, and decoding them as a viewer would show them."""

import collections
import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image, ImageFile, ImageOps

from keras_sfrl._types import Tensor
from keras_sfrl.datasets.pipelines import peak
from keras_sfrl.export.image_bytes import smallest_draft

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
# HEIC is listed so that such photos are refused by name, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif"),
    *(".tiff", ".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_THUMBNAILS = "@eaDir"  # Synology's, beside every photo.


class File(NamedTuple):
    """
    Attributes:
        sides: its shorter and its longer side, whichever way up it is.
        is_deep: whether it has 16 bits for each value.
    """

    path: bytes
    sides: tuple[int, ...]
    is_jpeg: bool
    is_deep: bool


def names_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    names, visited, starts = [], set(), [folder]
    for start in starts:  # Links wait their turn, so a folder goes by its own name.
        for place, folders, files in os.walk(start):
            real = Path(place).resolve()
            if real in visited or real in folder.resolve().parents:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(f for f in folders if f[0] != "." and f != _THUMBNAILS)
            starts += filter(Path.is_symlink, (Path(place, name) for name in folders))
            within = Path(place).relative_to(folder)
            names += [
                (within / name).as_posix()
                for name in files
                if name[0] != "." and name.lower().endswith(_SUFFIXES)
            ]
    if not names:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    return sorted(names)


def checked(folder: Path, names: list[str]) -> list[File]:
    """Reads headers only. Better an error now than an hour into training."""
    files = []
    for name in names:
        with _opened(path := os.fsencode((folder / name).absolute())) as image:
            is_jpeg = image.format in ("JPEG", "MPO")
            files.append(
                File(path, tuple(sorted(image.size)), is_jpeg, _is_deep(image))
            )
    return files


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps 16 bits of gray, and only the upper 8 of a color."""
    layouts = (str(tile.args) for tile in image.tile)
    return image.mode.startswith("I") or any(re.search(";16[BL]", x) for x in layouts)


def peaks(files: list[File]) -> Iterator[int]:
    dark_colors = []
    for file in (file for file in files if file.is_deep):
        with _opened(file.path) as image:
            is_gray = image.mode.startswith("I")
            value = peak(np.asarray(image if is_gray else image.convert("RGB")))
        dark_colors += [file.path] * (not is_gray)
        yield value if is_gray else value << 8
    if dark_colors:  # No file was bright, or the caller would have stopped.
        raise ValueError(
            f"{os.fsdecode(dark_colors[0])} has 16-bit colors, and is nearly black. "
            "Save such images with 8 bits or, if they are right, give `bit_depth=16`."
        )


def lots(files: list[File], seed: int) -> np.ndarray:
    """Draws from 0 to 1, which are the same for all files that show the same pixels."""
    twins = collections.Counter(file.sides for file in files)
    lossless = {file.sides for file in files if not file.is_jpeg}

    def draw(file: File) -> tuple[bytes, float]:
        is_alone, is_quick = twins[file.sides] == 1, file.sides not in lossless
        look = file.path if is_alone else _look(file.path, is_quick)
        return look, _lot(file.path, seed)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        drawn = pd.DataFrame(threads.map(draw, files), columns=["look", "lot"])
    # Chosen by its last bits, as the lowest lot would draw twins into the audit.
    chosen = (drawn.lot * 2**24 % 1).groupby(drawn.look).transform("idxmin")
    return drawn.lot.to_numpy()[chosen]


def _look(path: bytes, is_quick: bool) -> bytes:
    """JPEGs that are equal in full are equal at a fraction of their size too."""
    with _opened(path) as image:
        if is_quick:
            image.draft(None, (32, 32))
        ImageOps.exif_transpose(image, in_place=True)
        is_deep = image.mode.startswith("I")
        shown = image.convert("I") if is_deep else _as_shown(image, 16).convert("RGB")
        return hashlib.sha256(b"%d " % shown.width + shown.tobytes()).digest()


def _lot(path: bytes, seed: int) -> float:
    """The same for a copy, and under any name."""
    with Path(os.fsdecode(path)).open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(b"%d " % seed))
    return int.from_bytes(digest.digest()[:6]) / 2**48


def decode(
    path: Tensor, size: tuple[int, int], channels: int, bit_depth: int
) -> Tensor:
    """With Pillow, which knows more formats than TensorFlow, and names a bad file."""

    def read(path: bytes) -> np.ndarray:
        with _opened(path) as image:
            if bit_depth < 16 and _is_deep(image) and not image.mode.startswith("I"):
                raise ValueError("`bit_depth` is for gray images: save it with 8 bits")
            image.draft(None, (smallest_draft(size),) * 2)
            shown = _as_shown(image, bit_depth).convert("RGB" if channels == 3 else "L")
            return np.atleast_3d(np.asarray(shown))

    pixels = tf.numpy_function(read, [path], "uint8", stateful=False)
    return tf.ensure_shape(pixels, (None, None, channels))


def _as_shown(image: Image.Image, bit_depth: int) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white.
        pixels = np.asarray(image) >> (bit_depth - 8)
        if pixels.max() > 255 and peak(pixels) > 255:
            raise ValueError(f"it has values beyond `bit_depth={bit_depth}`")
        return Image.fromarray(pixels.clip(max=255).astype("uint8"))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA"))
    return image


@contextlib.contextmanager
def _opened(path: bytes) -> Iterator[ImageFile.ImageFile]:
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

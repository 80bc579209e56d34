"""Checks image files, and decodes them as a viewer would show them."""

import collections
import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageFile, ImageOps

from keras_sfrl import checks
from keras_sfrl.export.image_bytes import smallest_draft

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")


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


def checked(paths: Iterable[str | os.PathLike]) -> list[File]:
    """Reads headers only. Better an error now than an hour into training."""
    files = []
    for given in paths:
        with _opened(path := os.fsencode(Path(given).absolute())) as image:
            is_jpeg = image.format in ("JPEG", "MPO")
            files.append(
                File(path, tuple(sorted(image.size)), is_jpeg, _is_deep(image))
            )
    return files


def _is_deep(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps 16 bits of gray, and only the upper 8 of a color."""
    layouts = (str(tile.args) for tile in image.tile)
    return image.mode.startswith("I") or any(re.search(";16[BL]", x) for x in layouts)


def peak(pixels: np.ndarray) -> int:
    """The brightest value but for a few, as a sensor's hot pixels would be."""
    return int(np.quantile(pixels, 0.999, method="lower"))


def checked_depth(bit_depth: int | None, peaks: Iterable[int]) -> int | None:
    """`peaks` are the 16-bit files' `peak`s. They are read only if need be."""
    if bit_depth is not None:
        return checks.one_of("bit_depth", bit_depth, tuple(range(8, 17)))
    highest = 0
    for value in peaks:
        if (highest := max(highest, value)) >= 2**14:
            return None
    if highest:
        bits = max(8, 2 * -(-highest.bit_length() // 2))
        raise ValueError(
            f"The 16-bit images reach only {highest:,} of 65,535, so they would be "
            f"nearly black. Say how many bits are in use, as in `bit_depth={bits}` "
            "(--bit-depth)."
        )
    return None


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
        shown = image.convert("I") if is_deep else as_shown(image, 16).convert("RGB")
        return hashlib.sha256(b"%d " % shown.width + shown.tobytes()).digest()


def _lot(path: bytes, seed: int) -> float:
    """The same for a copy, and under any name."""
    with Path(os.fsdecode(path)).open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(b"%d " % seed))
    return int.from_bytes(digest.digest()[:6]) / 2**48


def require_whole(file: File) -> None:
    """Decodes it as quickly as can be, since a header does not show a cut."""
    with _opened(file.path) as image:
        image.draft(None, (32, 32))
        image.load()


def decode(
    path: bytes, size: tuple[int, int], channels: int, bit_depth: int
) -> np.ndarray:
    """With Pillow, which knows more formats than TensorFlow, and names a bad file."""
    with _opened(path) as image:
        if bit_depth < 16 and _is_deep(image) and not image.mode.startswith("I"):
            raise ValueError("`bit_depth` is for gray images: save it with 8 bits")
        image.draft(None, (smallest_draft(size),) * 2)
        shown = as_shown(image, bit_depth).convert("RGB" if channels == 3 else "L")
        return np.atleast_3d(np.asarray(shown))


def as_shown(image: Image.Image, bit_depth: int) -> Image.Image:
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

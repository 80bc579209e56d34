"""`from_folder`: image files as the method's three pipelines."""

import contextlib
import functools
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image, ImageOps

from keras_sfrl._types import Tensor
from keras_sfrl.datasets import pipelines
from keras_sfrl.datasets.pipelines import ImageData, ImageSize, Records
from keras_sfrl.datasets.roles import Amount, assign_roles
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.classes import as_classes
from keras_sfrl.frames.reading import read_table
from keras_sfrl.model import arguments

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
# HEIC is listed so that such photos are refused by name, and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".ppm", ".pgm", ".heic", ".heif"),
)
_UNLABELED_FOLDERS = ("unlabeled", "unlabelled")


def from_folder(
    folder: str | os.PathLike,
    *,
    image_size: ImageSize,
    table: pd.DataFrame | str | os.PathLike | None = None,
    file: str = "file",
    label: str = "label",
    groups: str | Sequence[str] = (),
    labeled: Amount | None = None,
    audit: Amount = 0.2,
    channels: int = 3,
    batch_size: int = 256,
    seed: int = 0,
) -> ImageData:
    """Splits the images in a folder and below it, and streams each part.

    With no `table`, each subfolder is a class, and images in `unlabeled/` or in the
    folder itself have no label.

    Args:
        table: a DataFrame or a file, with a row for each image of which something is
            known. Images that it does not list, or gives no label, are unlabeled.
        file: its column of paths, relative to `folder`.
        label: its column of labels.
        groups: its sensitive columns. They go to `audit_groups` and nowhere else.
        audit: how many to set aside of the images that have a label and any group, or
            what share of them.
        image_size, labeled, channels, batch_size, seed: as in `from_tfds`.
    """
    size = pipelines.checked_size(image_size)
    arguments.one_of("channels", channels, (1, 3))
    names, groups = _image_files(Path(folder)), columns.as_names(groups)
    if table is None:
        if groups:
            raise ValueError("`groups` names columns of `table`: give the table too.")
        known = pd.DataFrame({label: map(_class_folder, names)})
    else:
        known = _by_file(table, names, file, [label, *groups])
    labels = as_classes(known[label])
    has_groups = [Levels.of(known[name]).codes >= 0 for name in groups]
    has_group = np.any(has_groups, axis=0) if groups else np.ones(len(names), bool)
    roles = assign_roles(labels.codes >= 0, has_group, labeled, audit, seed)

    paths = [os.fsencode(Path(folder, name).absolute()) for name in names]
    for path in paths:  # Headers only. Better now than an hour into training.
        with _opened(path):
            pass
    records = Records(
        tf.data.Dataset.from_tensor_slices(paths),
        functools.partial(_decode, size=size, channels=channels),
        len(paths),
    )
    return pipelines.make_pipelines(
        records, labels, known[groups], roles, size, batch_size, seed
    )


def _image_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}.")
    # Unlike `Path.glob`, this skips hidden files and follows links to folders.
    found = glob.iglob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    names = [PurePath(n).as_posix() for n in found if n.lower().endswith(_SUFFIXES)]
    if not names:
        raise ValueError(f"{folder} holds no file that ends in {', '.join(_SUFFIXES)}.")
    return sorted(names)


def _class_folder(name: str) -> str | None:
    top, slash, _ = name.partition("/")
    return top if slash and top.lower() not in _UNLABELED_FOLDERS else None


def _by_file(
    table: Any, names: list[str], file: str, wanted: list[str]
) -> pd.DataFrame:
    """The `wanted` columns, with a row for each of `names`."""
    if isinstance(table, str | os.PathLike):
        table = read_table(table)
    table = columns.as_frame(table)
    known = pd.DataFrame(columns.select(table, wanted, "to take labels or groups from"))
    cells = columns.column(table, file, "to take file names from")
    # Windows's kind of path takes both kinds of slash, and drops a leading "./".
    listed = pd.Index([PureWindowsPath(str(cell).strip()).as_posix() for cell in cells])
    listed, found = listed.str.normalize("NFC"), pd.Index(names).str.normalize("NFC")
    if listed.has_duplicates:
        raise ValueError(f"The table lists {listed[listed.duplicated()][0]!r} twice.")
    if len(absent := listed.difference(found)):
        raise ValueError(
            f"{len(absent):,} of the table's files are not among the folder's images, "
            f"such as {absent[0]!r}. The folder's are named like {names[0]!r}."
        )
    # As objects, lest the gaps turn whole numbers into floats.
    whole = known.select_dtypes(["integer", "bool"]).columns
    known = known.astype(dict.fromkeys(whole, object))
    return known.set_axis(listed).reindex(found).reset_index(drop=True)


@contextlib.contextmanager
def _opened(path: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no known range")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"Cannot read the image {os.fsdecode(path)}: {error}"
        ) from None


def _decode(path: Tensor, size: tuple[int, int], channels: int) -> Tensor:
    """With Pillow, because TensorFlow would leave a phone's photos on their side."""
    mode = "RGB" if channels == 3 else "L"

    def read(path: bytes) -> np.ndarray:
        with _opened(path) as image:
            # A large JPEG decodes far faster at a fraction of its size.
            image.draft(None, (2 * max(size),) * 2)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # `convert` would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
            return np.atleast_3d(np.asarray(image.convert(mode)))

    pixels = tf.numpy_function(read, [path], "uint8", stateful=False)
    return tf.ensure_shape(pixels, (None, None, channels))

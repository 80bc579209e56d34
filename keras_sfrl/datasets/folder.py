"""A folder of images as the method's three pipelines, or as one to predict on."""

import functools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd
import tensorflow as tf

from keras_sfrl import checks
from keras_sfrl.datasets import image_files, pipelines, roles
from keras_sfrl.datasets.pipelines import ImageData, ImageSize, Records
from keras_sfrl.datasets.roles import Amount
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import MISSING_MARKS
from keras_sfrl.frames.classes import Classes, is_listed, read_classes
from keras_sfrl.frames.reading import read_table

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_UNLABELED = re.compile(
    r"unlabell?ed([ _-]*(\d+|images?|photos?|pictures?|data))?", re.I
)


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
    classes: Classes = None,
    unlabeled: Any = (),
    channels: int = 3,
    bit_depth: int | None = None,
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
            about what share of them. They are drawn by their files' contents.
        classes, unlabeled: as in `TableClassifier`, of subfolders or of labels.
        image_size, labeled, channels, bit_depth, batch_size, seed: as in `from_tfds`.
    """
    size, groups = pipelines.checked_size(image_size), columns.as_names(groups)
    checks.whole_number("seed", seed, least=0)
    roles.require_label_apart(label, groups)
    names = image_files.names_in(folder := Path(folder))
    if table is None:
        if groups:
            raise ValueError("`groups` names columns of `table`: give the table too.")
        known = pd.DataFrame({label: _class_folders(names, classes, unlabeled)})
    else:
        known = _by_file(table, folder, names, file, [label, *groups])
    known.index = pd.Index(names, object, name="file")
    folders = known[label].dropna().unique() if table is None else ()
    # Nobody leaves a folder's name out by calling it NA.
    sure = [name for name in folders if name.lower() in MISSING_MARKS]
    levels = read_classes(known[label], "The labels", classes, unlabeled, sure)
    labels = pipelines.as_categorical(levels)
    if not (has_label := labels.codes >= 0).any():
        raise ValueError(
            f"No image in {folder} has a label, from a subfolder or a `table`. "
            "To predict on it, use `read_folder`."
        )

    files = image_files.checked(folder, names)
    records = _records(files, size, channels, bit_depth)
    lots = image_files.lots(files, seed)
    audited = roles.draw_audit(lots, has_label, known[groups], audit)
    parts = roles.assign_roles(lots, has_label, audited, labeled)
    return pipelines.make_pipelines(
        records, labels, known[groups], parts, batch_size, seed
    )


def read_folder(
    folder: str | os.PathLike,
    *,
    image_size: ImageSize,
    channels: int = 3,
    bit_depth: int | None = None,
    batch_size: int = 256,
) -> tuple[tf.data.Dataset, list[str]]:
    """Every image in a folder and below it, prepared as `from_folder` would.

    Returns:
        Batches to predict on, and the files' paths within the folder, in their order.
    """
    checks.whole_number("batch_size", batch_size, least=1)
    size, names = pipelines.checked_size(image_size), image_files.names_in(Path(folder))
    files = image_files.checked(Path(folder), names)
    records = _records(files, size, channels, bit_depth)
    images = records.items.map(records.image, num_parallel_calls=tf.data.AUTOTUNE)
    return images.batch(batch_size).prefetch(2), names


def _records(
    files: list[image_files.File],
    size: tuple[int, int],
    channels: int,
    bit_depth: int | None,
) -> Records:
    checks.one_of("channels", channels, (1, 3))
    bit_depth = pipelines.checked_depth(bit_depth, image_files.peaks(files))
    decode = functools.partial(
        image_files.decode, size=size, channels=channels, bit_depth=bit_depth or 16
    )
    paths = tf.data.Dataset.from_tensor_slices([file.path for file in files])
    return Records(paths, decode, size, len(files), bit_depth)


def _class_folders(
    names: list[str], classes: Classes, unlabeled: Any
) -> list[str | None]:
    listed = columns.as_names(classes) if is_listed(classes) else []
    tops = [
        top if slash and (top in listed or not _UNLABELED.fullmatch(top)) else None
        for top, slash, _ in (name.partition("/") for name in names)
    ]
    for top in {*filter(None, tops)} - {*columns.as_names(unlabeled)}:
        if classes is None and top.lower().startswith("unlabel"):
            raise ValueError(
                f"Is the folder {top!r} a class, or do its images have no label? "
                f'If it is a class, give `classes="all"`. If not, give '
                f"`unlabeled=[{top!r}]`."
            )
    splits = _SPLITS.intersection(top.lower() for top in tops if top)
    if len(splits) > 1:  # One "train" may be a class.
        raise ValueError(
            f"Each subfolder is a class, but {sorted(splits)} look like splits. "
            "Give the folder that holds the classes, or a `table`."
        )
    return tops


def _by_file(
    table: Any, folder: Path, names: list[str], file: str, wanted: list[str]
) -> pd.DataFrame:
    """The `wanted` columns, with a row for each of `names`."""
    if isinstance(table, str | os.PathLike):
        table = read_table(table)
    table = columns.as_frame(table)
    known = pd.DataFrame(columns.select(table, wanted, "to take labels or groups from"))
    cells = columns.column(table, file, "to take file names from")
    root = f"{_spelled(folder.absolute())}/"
    listed = pd.Index([_spelled(cell).removeprefix(root) for cell in cells], object)
    found = pd.Index(map(_spelled, names), object)
    if listed.has_duplicates:
        raise ValueError(f"The table lists {listed[listed.duplicated()][0]!r} twice.")
    if len(absent := listed[~listed.isin(found)].sort_values()):
        raise ValueError(
            f"{len(absent):,} of the table's files are not among the folder's images, "
            f"such as {absent[0]!r}. The folder's are named like {names[0]!r}."
        )
    # As objects, lest the gaps turn whole numbers into floats.
    whole = known.select_dtypes(["integer", "bool"]).columns
    known = known.astype(dict.fromkeys(whole, object))
    return known.set_axis(listed).reindex(found)


def _spelled(path: Any) -> str:
    # Windows's kind of path takes both kinds of slash, and drops a leading "./".
    return unicodedata.normalize("NFC", PureWindowsPath(str(path).strip()).as_posix())

"""A folder of images as the method's three pipelines, or as one to predict on."""

import functools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from keras_sfrl.datasets import image_files, pipelines, roles
from keras_sfrl.datasets.pipelines import ImageData, ImageSize, Records
from keras_sfrl.datasets.roles import Amount
from keras_sfrl.frames import columns
from keras_sfrl.frames.classes import as_classes, class_keys
from keras_sfrl.frames.reading import read_table
from keras_sfrl.model import arguments

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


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
            about what share of them. They are drawn by their files' contents.
        image_size, labeled, channels, batch_size, seed: as in `from_tfds`.
    """
    size, groups = pipelines.checked_size(image_size), columns.as_names(groups)
    arguments.whole_number("seed", seed, least=0)
    roles.require_label_apart(label, groups)
    names = image_files.names_in(folder := Path(folder))
    if table is None:
        if groups:
            raise ValueError("`groups` names columns of `table`: give the table too.")
        known = pd.DataFrame({label: _class_folders(names)})
    else:
        known = _by_file(table, folder, names, file, [label, *groups])
    known.index = pd.Index(names, object, name="file")
    labels = _classes(known[label])
    if not (has_label := labels.codes >= 0).any():
        raise ValueError(
            f"No image in {folder} has a label, from a subfolder or a `table`. "
            "To predict on it, use `read_folder`."
        )

    paths = image_files.checked_paths(folder, names)
    lots = np.array([image_files.lot(path, seed) for path in paths])
    audited = roles.draw_audit(lots, has_label, known[groups], audit)
    parts = roles.assign_roles(lots, has_label, audited, labeled)
    return pipelines.make_pipelines(
        _records(paths, size, channels), labels, known[groups], parts, batch_size, seed
    )


def read_folder(
    folder: str | os.PathLike,
    *,
    image_size: ImageSize,
    channels: int = 3,
    batch_size: int = 256,
) -> tuple[tf.data.Dataset, list[str]]:
    """Every image in a folder and below it, prepared as `from_folder` would.

    Returns:
        Batches to predict on, and the files' paths within the folder, in their order.
    """
    arguments.whole_number("batch_size", batch_size, least=1)
    size, names = pipelines.checked_size(image_size), image_files.names_in(Path(folder))
    records = _records(image_files.checked_paths(Path(folder), names), size, channels)
    images = records.items.map(records.image, num_parallel_calls=tf.data.AUTOTUNE)
    return images.batch(batch_size).prefetch(2), names


def _records(paths: list[bytes], size: tuple[int, int], channels: int) -> Records:
    arguments.one_of("channels", channels, (1, 3))
    decode = functools.partial(image_files.decode, size=size, channels=channels)
    return Records(tf.data.Dataset.from_tensor_slices(paths), decode, size, len(paths))


def _class_folders(names: list[str]) -> list[str | None]:
    tops = [
        top if slash and not top.lower().startswith("unlabel") else None
        for top, slash, _ in (name.partition("/") for name in names)
    ]
    splits = _SPLITS.intersection(top.lower() for top in tops if top)
    if len(splits) > 1:  # One "train" may be a class.
        raise ValueError(
            f"Each subfolder is a class, but {sorted(splits)} look like splits. "
            "Give the folder that holds the classes, or a `table`."
        )
    return tops


def _classes(labels: pd.Series) -> pd.Categorical:
    classes = as_classes(labels)
    if set(class_keys([-1, 0, 1])) <= set(class_keys(classes.categories)):
        raise ValueError(
            "The labels hold -1 beside 0 and 1. If it means no label, leave those "
            "cells empty; if it is a class, give it another name."
        )
    return classes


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

"""A folder of images as the method's three pipelines, or as one to predict on."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import tensorflow as tf

from keras_sfrl import checks
from keras_sfrl._types import Tensor
from keras_sfrl.datasets import pipelines, roles
from keras_sfrl.datasets.pipelines import ImageData, ImageSize, Records
from keras_sfrl.datasets.roles import Amount
from keras_sfrl.frames import columns
from keras_sfrl.frames.classes import Classes, read_classes
from keras_sfrl.images import image_files
from keras_sfrl.images.folders import FILE, names_in, read_images, subfolder_classes
from keras_sfrl.people import among


def from_folder(
    folder: str | os.PathLike,
    *,
    image_size: ImageSize,
    table: pd.DataFrame | str | os.PathLike | None = None,
    file: str = "file",
    label: str = "label",
    groups: str | Sequence[str] = (),
    entity: str | None = None,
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
        entity: its column of people's ids. Whole people are then set aside for the
            audit, whose intervals allow for that, and `audit` counts people.
        audit: how many to set aside of the images that have a label and any group, or
            about what share of them. They are drawn by their files' contents.
        classes, unlabeled: as in `TableClassifier`, of subfolders or of labels.
        image_size, labeled, channels, bit_depth, batch_size, seed: as in `from_tfds`.
    """
    size, groups = pipelines.checked_size(image_size), columns.as_names(groups)
    checks.whole_number("seed", seed, least=0)
    roles.require_label_apart(label, groups)
    if table is None and (groups or entity):
        raise ValueError(
            "`groups` and `entity` name columns of `table`: give the table too."
        )
    listing = read_images(folder, table, file=file).rename_axis(FILE)
    if table is None:
        levels = subfolder_classes(listing.index, classes, unlabeled)
    else:
        cells = columns.column(listing, label, "to take labels from")
        levels = read_classes(cells, "The labels", classes, unlabeled)
    known = pd.DataFrame(
        columns.select(listing, groups, "to make groups of"), listing.index
    )
    ids = entity and columns.column(listing, entity, "to tell people apart by")
    labels = pipelines.as_categorical(levels)
    if not (has_label := labels.codes >= 0).any():
        raise ValueError(
            f"No image in {folder} has a label, from a subfolder or a `table`. "
            "To predict on it, use `read_folder`."
        )

    files = image_files.checked(listing[FILE])
    records = _records(files, size, channels, bit_depth)
    lots = image_files.lots(files, seed)
    people = None if ids is None else roles.lots_of_people(ids, lots, seed)
    audited = roles.draw_audit(lots, has_label, known, audit, people)
    parts = roles.assign_roles(lots, has_label, audited, labeled, people)
    data = pipelines.make_pipelines(records, labels, known, parts, batch_size, seed)
    return dataclasses.replace(data, audit_people=among(people, audited))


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
    size, names = pipelines.checked_size(image_size), names_in(Path(folder))
    files = image_files.checked(Path(folder, name) for name in names)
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
    bit_depth = image_files.checked_depth(bit_depth, image_files.peaks(files))
    read = functools.partial(
        image_files.decode, size=size, channels=channels, bit_depth=bit_depth or 16
    )

    def decode(path: Tensor) -> Tensor:
        pixels = tf.numpy_function(read, [path], "uint8", stateful=False)
        return tf.ensure_shape(pixels, (None, None, channels))

    paths = tf.data.Dataset.from_tensor_slices([file.path for file in files])
    return Records(paths, decode, size, len(files), bit_depth)

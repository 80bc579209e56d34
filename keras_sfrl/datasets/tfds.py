"""`from_tfds`: a TensorFlow Datasets data set as the method's three pipelines."""

import functools
import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_datasets as tfds

from keras_sfrl import checks
from keras_sfrl.datasets import pipelines, roles
from keras_sfrl.datasets.pipelines import ImageData, ImageSize, Records
from keras_sfrl.datasets.roles import Amount
from keras_sfrl.export import image_bytes
from keras_sfrl.frames.classes import Classes, read_classes
from keras_sfrl.frames.columns import as_names, nearest
from keras_sfrl.images import image_files

_SHUFFLE_BUFFER = 4096  # TFDS has shuffled its files' records once already.


def from_tfds(
    dataset: str | tfds.core.DatasetBuilder,
    *,
    label: str = "label",
    groups: str | Sequence[str] = (),
    split: str = "train",
    labeled: Amount | None = None,
    audit: Amount | str = 0.2,
    classes: Classes = None,
    unlabeled: Any = (),
    image: str = "image",
    image_size: ImageSize | None = None,
    channels: int | None = None,
    bit_depth: int | None = None,
    batch_size: int = 256,
    seed: int = 0,
    data_dir: str | os.PathLike | None = None,
) -> ImageData:
    """Splits a data set into unlabeled, labeled and audit images, and streams each.

    Args:
        dataset: its name or its builder. It is downloaded and prepared if need be.
        label: the feature to predict. A nested one is named as "attributes/Smiling".
        groups: the sensitive features. They go to `audit_groups` and nowhere else.
        split: what to read, such as "train", "all" or "train+unlabelled".
        labeled: how many images keep their labels, or what share of all that have
            one. None keeps all. If they outnumber the rest, they serve as both.
        audit: how many images to set aside, or what share, or another split's name.
        classes, unlabeled: as in `TableClassifier`, unless `label` is a `ClassLabel`.
        image: the feature that holds the image.
        image_size: a side, or (height, width). Images are cut to that shape about
            their center, then scaled. By default, the size that all of them have.
        channels: 1 or 3. By default, the data set's own.
        bit_depth: how many bits of 16-bit images are in use, such as 12.
        batch_size: unlabeled images in each batch.
        seed: fixes the split and the order.
        data_dir: where TFDS keeps data sets.
    """
    is_name = isinstance(dataset, str)
    builder: Any = tfds.builder(dataset, data_dir=data_dir) if is_name else dataset
    if isinstance(builder, tfds.ImageFolder):
        raise ValueError("For a folder of images, use `from_folder`.")
    checks.whole_number("seed", seed, least=0)
    groups = as_names(groups)
    roles.require_label_apart(label, groups)
    features = _checked_features(builder, image, [label, *groups])
    *sides, depth = features[image].shape
    if image_size is None and None in sides:
        raise ValueError("The images differ in size: give `image_size`.")
    size = pipelines.checked_size(tuple(sides) if image_size is None else image_size)
    channels = checks.one_of("channels", channels, (None, 1, 3)) or depth or 3
    if not builder.is_prepared():
        builder.download_and_prepare()

    splits = [split, audit] if isinstance(audit, str) else [split]
    _require_apart(builder, splits)
    table = _read_columns(builder, splits, {n: features[n] for n in (label, *groups)})
    is_named = isinstance(features[label], tfds.features.ClassLabel)
    labels = table[label].array
    if not is_named:
        levels = read_classes(table[label], "The labels", classes, unlabeled)
        labels = pipelines.as_categorical(levels)
    has_label = labels.codes >= 0
    lots = np.random.default_rng(seed).permutation(len(table)) / len(table)
    if isinstance(audit, str):
        audited = np.arange(len(table)) >= builder.info.splits[split].num_examples
        if not has_label[audited].all():
            raise ValueError(f"The split {audit!r} has images with no {label!r}.")
    else:
        audited = roles.draw_audit(lots, has_label, table[groups], audit)
    parts = roles.assign_roles(lots, has_label, audited, labeled)

    encoded = _read(builder, splits, [image], {image: tfds.decode.SkipDecoding()})
    files = encoded.map(operator.itemgetter(image))
    is_deep = features[image].np_dtype != np.uint8
    bit_depth = image_files.checked_depth(bit_depth, _peaks(files) if is_deep else ())
    decode = functools.partial(
        image_bytes.decoded, size=size, channels=channels, bit_depth=bit_depth
    )
    records = Records(files, decode, size, _SHUFFLE_BUFFER, bit_depth)
    return pipelines.make_pipelines(
        records, labels, table[groups], parts, batch_size, seed
    )


def _peaks(files: tf.data.Dataset) -> Iterator[int]:
    for file in files.filter(image_bytes.is_deep_png):
        yield image_files.peak(tf.io.decode_png(file, 3, "uint16").numpy())


def _leaves(features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, feature in features.items():
        if isinstance(feature, tfds.features.FeaturesDict | dict):
            yield from _leaves(feature, f"{prefix}{name}/")
        else:
            yield prefix + name, feature


def _checked_features(builder: Any, image: str, columns: list[str]) -> dict[str, Any]:
    features = dict(_leaves(builder.info.features))
    for name in image, *columns:
        if name not in features:
            raise ValueError(
                f"{builder.name} has no feature {name!r}. "
                f"The nearest is {nearest(name, list(features))!r}."
            )
    is_image = isinstance(features[image], tfds.features.Image)
    if not is_image or not np.issubdtype(features[image].np_dtype, np.integer):
        raise checks.refuse("image", "an Image feature of 8 or 16 bits", image)
    for name in columns:
        if features[name].shape != ():
            raise ValueError(
                f"A label or group must have one value per image, and {name!r} has the "
                f"shape {features[name].shape}."
            )
    return features


def _require_apart(builder: Any, splits: list[str]) -> None:
    spans = sorted(
        (piece.filename, piece.skip, piece.skip + piece.take)
        for name in splits
        for piece in builder.info.splits[name].file_instructions
    )
    for (file, _, end), (next_file, start, _) in itertools.pairwise(spans):
        if file == next_file and start < end:
            raise ValueError(
                f"{' and '.join(map(repr, splits))} hold some images twice, so the "
                "audit would flatter the model. Give splits that do not overlap."
            )


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, leaf = name.split("/")
        functools.reduce(lambda d, k: d.setdefault(k, {}), parents, nested)[leaf] = (
            value
        )
    return nested


def _read(
    builder: Any, splits: list[str], names: list[str], decoders: dict[str, Any]
) -> tf.data.Dataset:
    """Only those features, under flat names, in the order of the files."""
    parts = builder.as_dataset(
        splits,
        decoders=tfds.decode.PartialDecoding(
            _nested(dict.fromkeys(names, True)), _nested(decoders)
        ),
        # TFDS would keep a set of under 250 MB in memory, once for each pipeline.
        read_config=tfds.ReadConfig(
            interleave_cycle_length=1, try_autocache=False, skip_prefetch=True
        ),
    )
    whole = functools.reduce(tf.data.Dataset.concatenate, parts)
    return whole.map(lambda example: dict(_leaves(example)))


def _read_columns(
    builder: Any, splits: list[str], features: dict[str, Any]
) -> pd.DataFrame:
    examples = _read(builder, splits, list(features), {})
    table = pd.concat(
        map(pd.DataFrame, examples.batch(4096).as_numpy_iterator()), ignore_index=True
    )
    for name, feature in features.items():
        if isinstance(feature, tfds.features.ClassLabel):
            table[name] = pd.Categorical.from_codes(table[name], feature.names)
        elif table[name].dtype == object:
            table[name] = table[name].str.decode("utf-8")
    return table

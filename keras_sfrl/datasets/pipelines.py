"""The three tf.data pipelines of a set of images, wherever it is stored."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from keras_sfrl import checks
from keras_sfrl._types import Tensor
from keras_sfrl.auditing.models import audit_model
from keras_sfrl.auditing.result import Audit
from keras_sfrl.backends import backend
from keras_sfrl.datasets.roles import Roles
from keras_sfrl.export.image_bytes import resized
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.classes import class_keys
from keras_sfrl.people import People
from keras_sfrl.streams.origin import Origin, stand_for
from keras_sfrl.streams.pairing import auto_labeled_rows
from keras_sfrl.streams.shards import trimmed

ImageSize = int | tuple[int, int]


@dataclasses.dataclass(frozen=True)
class ImageData:
    """Batches of uint8 images. No pipeline holds a group.

    Attributes:
        unlabeled: images alone, reshuffled for each epoch. Of several JAX processes,
            each reads only its part of every batch.
        labeled: `(images, class indexes)`.
        audit: the same, of images that are in neither of those, in a fixed order.
        audit_labels: the class index of each of them.
        audit_groups: their sensitive columns. From a folder, indexed by file.
        classes: the classes' names, by index.
        audit_people: a number for each audit image's person, if `entity` was given.
    """

    unlabeled: tf.data.Dataset
    labeled: tf.data.Dataset
    audit: tf.data.Dataset
    audit_labels: np.ndarray = dataclasses.field(repr=False)
    audit_groups: pd.DataFrame = dataclasses.field(repr=False)
    classes: list
    audit_people: People = dataclasses.field(default=None, repr=False)

    @property
    def num_classes(self) -> int:
        """For `FairContrastiveModel`."""
        return len(self.classes)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """Height, width and channels."""
        return tuple(self.unlabeled.element_spec.shape[1:])

    def audit_model(self, model: keras.Model) -> Audit:
        """Audits any model that gives a probability for each class."""
        if self.audit_groups.empty:
            raise ValueError(
                "An audit needs `groups`, and images set aside by `audit`. With no "
                "groups, `model.evaluate(data.audit)` gives the accuracy."
            )
        origin = getattr(model, "origin", Origin())
        classes = self._classes_for(origin.classes)
        origin.require_depth(self.audit, "audit")
        probabilities = model.predict(self.audit, verbose=0)
        if probabilities.shape[1] != len(classes):
            raise ValueError(
                f"The model has {probabilities.shape[1]} outputs, and these images "
                f"have the classes {self.classes}."
            )
        names = classes if stand_for(self.classes, classes) else self.classes
        return audit_model(
            np.array(names, object)[self.audit_labels],
            probabilities,
            classes,
            digest=model.digest() if hasattr(model, "digest") else None,
            seen=origin.seen,
            marks=(x.numpy() for x, _ in self.audit),
            sensitive_features=self.audit_groups,
            entity=self.audit_people,
        )

    def _classes_for(self, trained: list) -> list:
        """The model's own names, once these images' are seen to be among them."""
        if not trained:
            return self.classes
        is_known = {*class_keys(self.classes)} <= {*class_keys(trained)}
        if is_known or stand_for(self.classes, trained):
            return trained
        raise ValueError(
            f"The model was trained on the classes {trained}, and these images have "
            f"{self.classes}."
        )


class Records(NamedTuple):
    """Images as they are stored.

    Attributes:
        items: one string for each, always in the same order.
        decode: turns an item into uint8 of shape (height, width, channels).
        size: the height and width that each is brought to.
        shuffle_buffer: how many items may be held at once.
        bit_depth: as it was given.
    """

    items: tf.data.Dataset
    decode: Callable[[Tensor], Tensor]
    size: tuple[int, int]
    shuffle_buffer: int
    bit_depth: int | None

    def image(self, item: Tensor) -> Tensor:
        return resized(self.decode(item), self.size)


def checked_size(image_size: ImageSize) -> tuple[int, int]:
    sides = np.broadcast_to(image_size, 2) if np.size(image_size) <= 2 else [image_size]
    height, width = (checks.whole_number("image_size", s, least=1) for s in sides)
    return height, width


def as_categorical(classes: Levels) -> pd.Categorical:
    return pd.Categorical.from_codes(classes.codes, pd.Index(classes.names(), object))


def _own_shard(items: tf.data.Dataset, process: int, processes: int) -> tf.data.Dataset:
    """Marked as such, so that `fit` takes all of it."""
    options = tf.data.Options()
    policy = tf.data.experimental.AutoShardPolicy.OFF
    options.experimental_distribute.auto_shard_policy = policy
    return items.shard(processes, process).with_options(options)


def make_pipelines(
    records: Records,
    labels: pd.Categorical,
    groups: pd.DataFrame,
    roles: Roles,
    batch_size: int,
    seed: int,
) -> ImageData:
    checks.whole_number("batch_size", batch_size, least=2)
    classes = labels.codes.astype("int32")

    def chosen(mask: np.ndarray) -> tf.data.Dataset:
        """Filters before decoding, which is most of the work."""
        facts = tf.data.Dataset.from_tensor_slices((classes, mask))
        return (
            tf.data.Dataset.zip(records.items, facts)
            .filter(lambda item, facts: facts[1])
            .map(lambda item, facts: (item, facts[0]))
            .apply(tf.data.experimental.assert_cardinality(int(mask.sum())))
        )

    def decoded(pairs: tf.data.Dataset) -> tf.data.Dataset:
        return pairs.map(
            lambda item, y: (records.image(item), y),
            num_parallel_calls=tf.data.AUTOTUNE,
        )

    process, processes = backend.process()
    rows = trimmed(min(batch_size, int(roles.unlabeled.sum())), processes, "unlabeled")
    unlabeled = chosen(roles.unlabeled).shuffle(records.shuffle_buffer, seed)
    if processes > 1:
        unlabeled = _own_shard(unlabeled, process, processes)
    unlabeled = decoded(unlabeled).map(lambda image, y: image)
    # Shuffled, as files come class by class and `validation_split` takes the last.
    labeled = decoded(chosen(roles.labeled)).shuffle(
        int(roles.labeled.sum()), seed, reshuffle_each_iteration=False
    )
    named = tf.data.Options()
    named.dataset_name = Origin(labels.categories.tolist(), records.bit_depth).as_name()
    return ImageData(
        # Whole batches, as a shorter last one would be compiled anew.
        unlabeled.batch(rows // processes, drop_remainder=True).prefetch(2),
        labeled.batch(auto_labeled_rows(rows)).prefetch(2).with_options(named),
        decoded(chosen(roles.audit)).batch(batch_size).prefetch(2).with_options(named),
        classes[roles.audit],
        groups[roles.audit],
        labels.categories.tolist(),
    )

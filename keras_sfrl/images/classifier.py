"""`ImageClassifier`: the method as a scikit-learn estimator of photos."""

import copy
import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.utils import Tags

from keras_sfrl import checks, encoders
from keras_sfrl._types import Matrix, Tensor
from keras_sfrl.augmenters import ImageAugmenter
from keras_sfrl.classifier.estimator import Classifier, TrainingSet
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.model import ClassifierModel
from keras_sfrl.classifier.regression import fitted_weights, tuned_regression
from keras_sfrl.encoders import freezing
from keras_sfrl.frames.classes import class_keys
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.folders import subfolder_classes
from keras_sfrl.images.pretrained import (
    DEFAULT_BACKBONE,
    OWN_BACKBONE,
    import_hub,
    load_backbone,
)
from keras_sfrl.images.reading import EmbeddingReader, PixelReader, image_examples
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.vectors.classifier import BLEND, vector_layers
from keras_sfrl.vectors.encoding import VectorEncoding

_SIDE_FROM_SCRATCH = 32
_SMALLEST_CROP = 0.05
_FINE_TUNING_PACE = 0.01  # A rate that suits new weights would undo a backbone's.
_MOST_IMAGES_TO_STANDARDIZE_BY = 512


@keras.saving.register_keras_serializable(package="keras_sfrl")
class ImageModel(ClassifierModel):
    """Takes the vectors of its frozen `backbone` or, if it has none, pixels."""

    def __init__(
        self, *args: Any, backbone: FrozenBackbone | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.frozen = backbone
        self.backbone = None if backbone is None else backbone.encoder

    @property
    def has_encoding(self) -> bool:
        return self.backbone is not None

    def _served_inputs(self) -> tuple[Tensor, Tensor]:
        if self.backbone is None:
            return super()._served_inputs()
        images = keras.Input(self.backbone.input_shape[1:])
        return images, self.backbone(images, training=False)

    def get_config(self) -> dict[str, Any]:
        backbone = keras.saving.serialize_keras_object(self.backbone)
        return super().get_config() | {"backbone": backbone}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        if "keras_hub>" in str(config):
            import_hub()
        encoder = keras.saving.deserialize_keras_object(config["backbone"])
        backbone = None if encoder is None else FrozenBackbone(encoder)
        return super().from_config(config | {"backbone": backbone})


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class ImageClassifier(Classifier):
    """A classifier of photos with few labels, trained for its worst-off group.

    By default a frozen, pretrained backbone embeds each image once, and the method
    trains on those vectors. `X` is a folder, a list of paths, a uint8 array of shape
    (images, height, width, channels), or a DataFrame whose column `file` holds paths,
    as from `read_images`. A folder's images come in the sorted order of their paths,
    and each of its subfolders is a class, unless `y` is a Series by those paths.

    Args:
        backbone: a KerasHub preset or a local folder of one; a Keras model, or its
            `.keras` file, that takes pixels from 0 to 255; or None, to train a small
            network from scratch.
        fine_tune: trains the backbone too, at a hundredth of `learning_rate`. Then, and
            from scratch, there are no `units` and no `blend`.
        image_size: the side of the square that each image is cut and scaled to. By
            default 112, or the backbone's own if it takes no other; from scratch, 32.
        bit_depth: the bits in use in 16-bit files, where these are nearly black.
        repeat_unusual: as in `FairContrastiveModel`, with `fine_tune` or from scratch.
        cache: keeps a frozen backbone's vectors on disk, for later runs.
    """

    backbone: str | os.PathLike | keras.Model | None = DEFAULT_BACKBONE
    fine_tune: bool = False
    image_size: int | None = None
    bit_depth: int | None = None
    repeat_unusual: bool = True
    cache: bool = True
    blend: float = BLEND

    model_class = ImageModel

    def check_settings(self) -> None:
        super().check_settings()
        checks.whole_number("image_size", self.image_size, least=8, or_else=[None])
        for name in "cache", "repeat_unusual":
            checks.one_of(name, getattr(self, name), (True, False))
        if not isinstance(self.backbone, str | os.PathLike | keras.Model | None):
            rule = "a preset, a folder, a Keras model or None"
            raise checks.refuse("backbone", rule, self.backbone)
        if (
            checks.one_of("fine_tune", self.fine_tune, (True, False))
            and not self.backbone
        ):
            raise ValueError("`fine_tune` needs a `backbone`.")

    # Reading

    def examples(self, X: Any) -> Examples:
        return X if isinstance(X, Examples) else image_examples(X)

    def training_labels(self, examples: Examples, y: Any) -> pd.Series:
        if y is not None:
            return examples.labels(y)
        labels = _subfolders(examples, self.classes, self.unlabeled)
        if labels.isna().all():
            raise ValueError(
                "No image has a label. Put each class in a subfolder, or give the "
                "labels as `y` (--table and --label)."
            )
        return labels

    def _usual_labels(self, examples: Examples) -> pd.Series | None:
        if (labels := super()._usual_labels(examples)) is not None:
            return labels
        tops = {
            str(path).partition("/")[0]
            for path in examples.table.index
            if "/" in str(path)
        }
        if not {*class_keys([*tops])} & {*class_keys(self.classes_)}:
            return None
        return _subfolders(examples, self.classes_, self.unlabeled)

    def identities(self, examples: Examples, shown: Sequence[str]) -> np.ndarray:
        return np.frombuffer(b"".join(d[:8] for d in examples.inputs.digests), "<u8")

    def learn_to_read(self, examples: Examples, *_: Any) -> tuple[Reader, Matrix]:
        reader: EmbeddingReader | PixelReader
        if self.backbone is None:
            reader = PixelReader(self.image_size or _SIDE_FROM_SCRATCH, self.bit_depth)
            return reader, reader.matrix(examples.inputs)
        backbone = FrozenBackbone(load_backbone(self.backbone, self.image_size))
        if self.fine_tune:
            reader = PixelReader(backbone.side, self.bit_depth, backbone)
            matrix = reader.matrix(examples.inputs)
            step = -(-len(matrix) // _MOST_IMAGES_TO_STANDARDIZE_BY)
            reader.standard = VectorEncoding.of(reader.features(matrix[::step]))
        else:
            reader = self._embedding_reader(backbone)
            matrix = reader.matrix(examples.inputs)
            reader.encoding = VectorEncoding.of(matrix)
        return reader, matrix

    def _embedding_reader(self, backbone: FrozenBackbone) -> EmbeddingReader:
        settings = self.bit_depth, backbone, self.cache, self.verbose
        return EmbeddingReader(backbone.side, *settings)

    def _reader(self) -> Reader:
        if self.model_.frozen is not None:
            return self._embedding_reader(self.model_.frozen)
        side = self.model_.network.inference_parts().inputs.shape[1]
        return PixelReader(side, self.bit_depth)

    # Training

    def _new_layers(self, reader: Any, seed: int) -> tuple[keras.Layer, keras.Layer]:
        if isinstance(reader, EmbeddingReader):
            return vector_layers(reader.encoding, self.units, self.corruption, seed)
        # No change of color, which may be what the label is about.
        crop_area = max(_SMALLEST_CROP, 1 - self.corruption), 1
        augmenter = ImageAugmenter(crop_area=crop_area, jitter=0, gray=0, blur=0)
        if reader.start is None:
            blocks = max(3, round(np.log2(reader.side)) - 2)
            filters = [16 * 2**block for block in range(blocks)]
            return encoders.conv_net(filters, seed=seed), augmenter
        backbone = copy.deepcopy(reader.start.encoder)
        freezing.set_trainable(backbone, True)
        return keras.Sequential([backbone, reader.standard], name="encoder"), augmenter

    def _new_network(self, *arguments: Any) -> FairContrastiveModel:
        network = super()._new_network(*arguments)
        network.repeat_unusual = self.repeat_unusual
        return network

    def _encoder_rate(self) -> float:
        return super()._encoder_rate() * (_FINE_TUNING_PACE if self.fine_tune else 1)

    def _pretrain(
        self,
        network: FairContrastiveModel,
        training: TrainingSet,
        epochs: int | str = "auto",
    ) -> None:
        """A backbone starts under a linear probe, as a random head would distort it."""
        super()._pretrain(network, training, 0 if self.fine_tune else epochs)
        rows = training.rows
        inputs, y, weights = rows.labeled
        if self.fine_tune and len(np.unique(y)) == network.num_classes:
            x = training.reader.features(inputs)
            regression = tuned_regression(x, y, rows.sampling.take(rows.is_trained))
            network.head.set_weights(fitted_weights(regression, x, y, weights))

    def _new_model(self, reader: Any, *arguments: Any) -> ClassifierModel:
        return ImageModel(*arguments, backbone=getattr(reader, "backbone", None))

    def _saved_settings(self) -> dict[str, Any]:
        is_own = isinstance(self.backbone, keras.Model)
        return super()._saved_settings() | (
            {"backbone": OWN_BACKBONE} if is_own else {}
        )

    def _adopt(self, model: ClassifierModel, classes: np.ndarray) -> Self:
        if self.backbone == OWN_BACKBONE and model.backbone is not None:
            self.backbone = model.backbone
        return super()._adopt(model, classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _subfolders(examples: Examples, classes: Any, unlabeled: Any) -> pd.Series:
    """As labels, from the paths that `read_images` indexes images by."""
    index = examples.table.index
    levels = subfolder_classes([*map(str, index)], classes, unlabeled)
    return pd.Series(np.array([*levels.names(), None], object)[levels.codes], index)

"""A new head on a trained encoder, for another label."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import keras
import numpy as np

from keras_sfrl import checks
from keras_sfrl.encoders import freezing
from keras_sfrl.export.exportable import Exports
from keras_sfrl.export.servable import Parts
from keras_sfrl.method.progress import PRETRAINING
from keras_sfrl.model import arguments, building, pretraining
from keras_sfrl.model.base import BaseModel
from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.model.inspection import embed_with
from keras_sfrl.streams import pixels
from keras_sfrl.streams.labeled import read_labeled
from keras_sfrl.streams.origin import Origin, image_prints


@keras.saving.register_keras_serializable(package="keras_sfrl")
class Classifier(keras.Sequential, BaseModel, Exports):
    """Refuses images that its encoder was not made for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.origin = Origin()

    def save_own_variables(self, store: Any) -> None:
        self.origin.save(store)

    def load_own_variables(self, store: Any) -> None:
        self.origin.load(store)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "flags": freezing.flags_of(self.layers[0])}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        flags = config.pop("flags", None)
        model = super().from_config(config, custom_objects)
        freezing.restore(model.layers[0], flags)
        return model

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        pixels.require_expected_images(self.layers[0], x, "x")
        return super().predict(x, *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        pixels.require_expected_images(self.layers[0], x, "x")
        self.origin.require_like(x, "x")
        return super().evaluate(x, *args, **kwargs)

    def inference_parts(self) -> Parts:
        encoder, scaling, head, _ = self.layers
        shapes = self.get_build_config()["input_shape"]
        inputs = building.symbolic_inputs(shapes, ())
        linear = keras.Sequential([scaling, head])
        return Parts(inputs, encoder, linear, pixels.declared_range(encoder), {})


def fit_head(
    encoder: keras.Layer,
    labeled: Any,
    num_classes: int,
    *,
    top_k: float | Literal["auto"] = "auto",
    classes: Sequence | None = None,
    seed: int | None = None,
) -> keras.Sequential:
    """Fits a linear head to the hardest labeled rows, and leaves the encoder as it is.

    An encoder that serves the groups well on one label need not do so on another.
    Audit the result.

    Args:
        encoder: a trained model's `encoder`, or any layer that gives vectors.
        labeled: as in `FairContrastiveModel.fit`. A fifth is held back to stop on.
        num_classes: the number of classes of the new label.
        top_k: the share of the rows that the loss takes. "auto" is as in the method.
        classes: their names, as in `FairContrastiveModel.fit`.
        seed: fixes the head's initial weights and the order of rows.

    Returns:
        A Keras model of the encoder and the head, which gives probabilities.
    """
    if not isinstance(arguments.top_k(top_k), float | str):
        raise checks.refuse("top_k", '"auto" or a share, such as 0.3', top_k)
    origin = Origin.inherited_from(encoder)
    origin.learn(labeled, classes, num_classes)
    labeled, _ = read_labeled(labeled, num_classes)
    origin.note(image_prints(labeled.x))
    vectors = labeled._replace(x=embed_with(encoder, labeled.x))

    # It standardizes the vectors. Being linear, it adds nothing to a linear head.
    scaling = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-6)
    probe = FairContrastiveModel(
        scaling, keras.layers.Identity(), num_classes, None, top_k, seed=seed
    )
    rate = 0.1 / math.sqrt(vectors.x.shape[1])  # Adam moves every weight at once.
    probe.compile(keras.optimizers.Adam(rate), keras.optimizers.Adam(rate))
    probe.fit(vectors.x, tuple(vectors), epochs=0, verbose=0)  # This fixes k.

    rng = probe.progress.rng(PRETRAINING)
    trained, held = pretraining.hold_out(vectors, rng)  # The same rows once more.
    trainer = pretraining.Pretrainer(
        probe, len(trained.y), share=probe.top_k_share or 1.0
    )
    trainer.train(trained, pretraining.MAX_EPOCHS, held, rng, verbose=0)

    model = Classifier([encoder, scaling, probe.head, keras.layers.Softmax()])
    model(keras.tree.map_structure(lambda part: part[:1], labeled.x), training=False)
    model.origin = origin
    return model

"""Backbones that are built as KerasHub's are, and those of KerasHub itself."""

import keras
import pytest
from helpers import assert_same, make_model, only_on, values
from keras import layers
from pictures import squares

import keras_sfrl as sfrl

X, Y = squares(16, shape=(16, 16, 3))
pytestmark = pytest.mark.core


@keras.saving.register_keras_serializable("tests")
class Rebuilt(keras.Model):
    """Its configuration says how to make its layers, and not which are frozen."""

    def __init__(self, **kwargs):
        x = images = keras.Input((16, 16, 3))
        for name in "first", "second":
            x = layers.Conv2D(4, 3, 2, name=name)(x)
            x = layers.BatchNormalization(name=f"{name}_norm")(x)
        super().__init__(images, x, **kwargs)

    def get_config(self):
        return {"name": self.name, "trainable": self.trainable}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


@keras.saving.register_keras_serializable("tests")
class Converter(layers.Layer):
    """It calls a layer whose `training` is True by default."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.resizing = layers.Resizing(16, 16)

    def call(self, images):
        return self.resizing(images) / 255


def stand_ins():
    return Rebuilt(), Converter(), "second"


def from_the_hub():
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone(
        [64], [3], [64, 8], [1, 1], [1, 2], "basic_block", image_shape=(16, 16, 3)
    )
    converter = keras_hub.layers.ResNetImageConverter(
        image_size=(16, 16), scale=1 / 255
    )
    return backbone, converter, "stack1_block0_1_conv"


backbones = pytest.mark.parametrize(
    "make", [stand_ins, pytest.param(from_the_hub, marks=pytest.mark.hub)]
)


def model_on(backbone, converter, trainable):
    encoder = sfrl.encoders.from_backbone(
        backbone, (16, 16, 3), preprocessing=converter, trainable=trainable, adapter=[8]
    )
    model = make_model(encoder, layers.Identity())
    model.build(X.shape)
    return model


@backbones
@pytest.mark.parametrize("partly", [False, True])
def test_what_is_frozen_stays_frozen_in_a_file(make, partly, tmp_path):
    backbone, converter, layer = make()
    model = model_on(backbone, converter, partly and layer)
    own = keras.Sequential([backbone, layers.Flatten(), layers.Dense(4)])
    wrapped = make_model(own, layers.Identity())
    wrapped.build(X.shape)

    for saved in model, model.encoder, wrapped:
        saved.save(tmp_path / "a.keras")
        loaded = keras.saving.load_model(tmp_path / "a.keras")

        assert_same(values(loaded.trainable_weights), values(saved.trainable_weights))


def test_a_backbone_that_thawed_in_an_older_file_is_frozen_again():
    thawed = Rebuilt(trainable=False)
    encoder = keras.Sequential([thawed, layers.Flatten(), layers.Dense(4)])

    model = make_model(encoder, layers.Identity())
    model.build(X.shape)

    assert len(model.encoder.trainable_weights) == 2


@backbones
@only_on("tensorflow")
def test_an_export_is_in_inference_mode_and_leaves_the_model(make, tmp_path):
    import tensorflow as tf

    model = model_on(*make()[:2], trainable=True)
    before = values(model.weights)

    model.export(tmp_path / "study [v2]" / "a", verbose=False)

    assert_same(values(model.weights), before)
    served = tf.saved_model.load((tmp_path / "study [v2]").rename(tmp_path / "b") / "a")
    assert_same(
        [served.serve(X.astype("float32"))], [model.predict(X, verbose=0)], 1e-5
    )

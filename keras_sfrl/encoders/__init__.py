"""Ready encoders. Any Keras layer that gives one vector per example works as well."""

from keras_sfrl.encoders.backbones import from_backbone
from keras_sfrl.encoders.convolutional import conv_net, resnet18, resnet50
from keras_sfrl.encoders.dense import mlp

__all__ = ["conv_net", "from_backbone", "mlp", "resnet18", "resnet50"]

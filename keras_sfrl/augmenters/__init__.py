"""Ready augmenters. Any Keras layer that gives a random view of each example works."""

from keras_sfrl.augmenters.image import ImageAugmenter
from keras_sfrl.augmenters.table import TableAugmenter
from keras_sfrl.augmenters.vector import VectorAugmenter

__all__ = ["ImageAugmenter", "TableAugmenter", "VectorAugmenter"]

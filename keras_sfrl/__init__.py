"""Self-supervised fair representation learning without demographics, for Keras 3."""

from keras_sfrl import augmenters, datasets, encoders
from keras_sfrl.model.fair_model import FairContrastiveModel

__all__ = ["FairContrastiveModel", "augmenters", "datasets", "encoders"]
__version__ = "0.1.0"

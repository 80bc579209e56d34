"""Searches for settings with KerasTuner, by an objective that needs no groups."""

from keras_sfrl.tuning.hypermodel import FairContrastiveHyperModel
from keras_sfrl.tuning.search import tune

__all__ = ["FairContrastiveHyperModel", "tune"]

"""Opens a saved model, whichever kind of input it takes."""

import os
import re
import runpy
from pathlib import Path
from typing import Any

from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.classifier.model import load_model
from keras_sfrl.classifier.predictor import wrong_model
from keras_sfrl.images.classifier import ImageClassifier
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.vectors.classifier import VectorClassifier

_KINDS = TableClassifier, VectorClassifier, ImageClassifier


def load(path: str | os.PathLike) -> Classifier:
    """Opens a file that any classifier's `save` wrote, on any back end."""
    if not isinstance(model := open_model(Path(path)), Classifier):
        raise wrong_model(path, model, "classifier of keras-sfrl")
    return model


def open_model(path: Path, layers: Path | None = None) -> Any:
    """A classifier or a Keras model. `layers` is a Python file with custom layers."""
    custom_objects = runpy.run_path(str(layers)) if layers else {}
    try:
        model = load_model(path, custom_objects)
    except TypeError as error:
        unknown = re.search(r"Could not locate \w+ ('.*?')", str(error))
        if not unknown:
            raise
        raise ValueError(
            f"{path} needs the custom {unknown[1]}. Give the Python file that defines "
            "it, with --layers."
        ) from error
    kind = next((kind for kind in _KINDS if isinstance(model, kind.model_class)), None)
    return kind.around(model, path) if kind else model

"""Self-supervised fair representation learning without demographics, for Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_sfrl import _hooks

if TYPE_CHECKING:
    from keras_sfrl import augmenters, callbacks, datasets, encoders
    from keras_sfrl.auditing.api import audit
    from keras_sfrl.comparison.api import compare
    from keras_sfrl.frames.reading import read_table
    from keras_sfrl.model.fair_model import FairContrastiveModel
    from keras_sfrl.tables.classifier import TableClassifier
    from keras_sfrl.tables.folds import LabeledFolds

__all__ = [
    "FairContrastiveModel",
    "LabeledFolds",
    "TableClassifier",
    "audit",
    "augmenters",
    "callbacks",
    "compare",
    "datasets",
    "encoders",
    "read_table",
]
__version__ = "0.2.0"

# Names load on first use: Keras takes seconds, and `--help` and audits do without it.
_HOMES = {
    "FairContrastiveModel": "model.fair_model",
    "LabeledFolds": "tables.folds",
    "TableClassifier": "tables.classifier",
    "audit": "auditing.api",
    "compare": "comparison.api",
    "read_table": "frames.reading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


_hooks.install()

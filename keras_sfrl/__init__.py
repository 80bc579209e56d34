"""Self-supervised fair representation learning without demographics, for Keras 3."""

from typing import TYPE_CHECKING

from keras_sfrl import _hooks, _lazy

if TYPE_CHECKING:
    from keras_sfrl import augmenters, callbacks, datasets, encoders, plots, tuning
    from keras_sfrl.auditing.api import audit
    from keras_sfrl.auditing.result import Audit
    from keras_sfrl.comparison.api import compare
    from keras_sfrl.comparison.result import Comparison
    from keras_sfrl.frames.reading import read_table
    from keras_sfrl.model.fair_model import FairContrastiveModel
    from keras_sfrl.model.heads import fit_head
    from keras_sfrl.publishing import publish
    from keras_sfrl.tables.classifier import TableClassifier
    from keras_sfrl.tables.folds import LabeledFolds

__all__ = [
    "Audit",
    "Comparison",
    "FairContrastiveModel",
    "LabeledFolds",
    "TableClassifier",
    "audit",
    "augmenters",
    "callbacks",
    "compare",
    "datasets",
    "encoders",
    "fit_head",
    "plots",
    "publish",
    "read_table",
    "tuning",
]
__version__ = "0.5.0"

__getattr__ = _lazy.loader(
    __name__,
    dict.fromkeys(__all__)
    | {
        "Audit": "auditing.result",
        "Comparison": "comparison.result",
        "FairContrastiveModel": "model.fair_model",
        "LabeledFolds": "tables.folds",
        "TableClassifier": "tables.classifier",
        "audit": "auditing.api",
        "compare": "comparison.api",
        "fit_head": "model.heads",
        "publish": "publishing",
        "read_table": "frames.reading",
    },
)


def __dir__() -> list[str]:
    return __all__


_hooks.install()

"""`publish`: a model's next version, as TensorFlow Serving expects to find it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_sfrl.auditing.result import Audit
from keras_sfrl.classifier.cards import model_card
from keras_sfrl.export.versions import write_next_version


def publish(
    model: Any,
    folder: str | os.PathLike,
    *,
    audit: Audit | str | os.PathLike | None = None,
    classes: Sequence | None = None,
) -> Path:
    """Exports to `folder/<next version>/`, with a sample request and a model card.

    The version appears whole, once it has been reloaded and checked against `model`.
    No earlier one is touched.

    Args:
        model: a fitted classifier, a `FairContrastiveModel`, or one from `fit_head`.
        folder: such as "saved_models/loans".
        audit: for the model card: an audit of this model, or its JSON file.
        classes: their names, for a Keras model that does not know them. Without any,
            or with `range(n)`, `label` is an index.

    Returns:
        The version's folder.
    """
    if not hasattr(model, "servable"):
        raise ValueError(
            "Only a classifier, a FairContrastiveModel or a model from `fit_head` "
            f"can be published. Received: {type(model).__name__}"
        )
    folder = Path(folder)
    if (folder / "saved_model.pb").exists() or folder.is_file():
        raise ValueError(f"{folder} must be a folder of numbered versions, or new.")
    servable = model.servable(classes)
    card = model_card(servable, folder.resolve().name, audit)
    return write_next_version(servable, folder, card)

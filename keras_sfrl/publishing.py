"""`publish`: a model's next version, as TensorFlow Serving expects to find it."""

import base64
import json
import os
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_sfrl.auditing.groups import group_name
from keras_sfrl.auditing.report import render
from keras_sfrl.auditing.result import Audit
from keras_sfrl.comparison.result import FAIRNESS_METRICS
from keras_sfrl.export.folders import drafted
from keras_sfrl.export.servable import DEFAULT_SIGNATURE, Servable
from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP
from keras_sfrl.frames.classes import class_keys
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.tables.table_model import TableModel, load_model

_AUDIT_FIGURES = ("accuracy", *FAIRNESS_METRICS)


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
        model: a `TableClassifier`, a `FairContrastiveModel`, or one from `fit_head`.
        folder: such as "saved_models/loans".
        audit: for the model card: an audit of this model, or its JSON file.
        classes: their names, for a Keras model that does not know them. Without any,
            or with `range(n)`, `label` is an index.

    Returns:
        The version's folder.
    """
    if not hasattr(model, "servable"):
        raise ValueError(
            "Only a TableClassifier, a FairContrastiveModel or a model from `fit_head` "
            f"can be published. Received: {type(model).__name__}"
        )
    folder = Path(folder)
    if (folder / "saved_model.pb").exists() or folder.is_file():
        raise ValueError(f"{folder} must be a folder of numbered versions, or new.")
    servable = model.servable(classes)
    card = _card(servable, folder.resolve().name, _audit_figures(audit, servable))
    with drafted(servable, folder, folder) as draft:
        (draft / "model_card.md").write_text(card, "utf-8")
        for name, signature in servable.signatures.items():
            request = {"signature_name": name, "instances": [_row(signature.sample)]}
            text = json.dumps(request, ensure_ascii=False) + "\n"
            (draft / _request_file(name)).write_text(text, "utf-8")
        return _move_to_next_version(draft, folder)


def open_model(path: Path, layers: Path | None, threshold: float | None) -> Any:
    """A saved model of any kind. `layers` is a Python file with its custom layers."""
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
    if isinstance(model, TableModel):
        changes = {} if threshold is None else {"threshold": threshold}
        return TableClassifier.around(model).set_params(**changes)
    if threshold is not None:
        raise ValueError("Only a table model takes a threshold.")
    return model


def _move_to_next_version(draft: Path, folder: Path) -> Path:
    while True:
        taken = (int(p.name) for p in folder.iterdir() if p.name.isdecimal())
        version = folder / str(max(taken, default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:
            if not version.exists():  # Otherwise another export got there first.
                raise


def _request_file(signature: str) -> str:
    return "request.json" if signature == DEFAULT_SIGNATURE else f"{signature}.json"


def _row(sample: dict[str, np.ndarray]) -> dict[str, Any]:
    """The first one, as TensorFlow Serving's REST API takes it."""
    return {
        name: {"b64": base64.b64encode(rows[0]).decode()}
        if isinstance(rows[0], bytes)
        else rows[:1].tolist()[0]
        for name, rows in sample.items()
    }


def _audit_figures(audit: Any, servable: Servable) -> dict[str, Any] | None:
    if audit is None:
        return None
    try:
        is_file = not isinstance(audit, Audit)
        figures = json.loads(Path(audit).read_bytes()) if is_file else audit.to_dict()
        judged = figures.get("without_small_groups") or figures
        summary = {name: judged[name] for name in _AUDIT_FIGURES}
        found = {
            key: figures[key] for key in ("warnings", "findings", "by_group", "rows")
        }
        classes = figures["classes"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{audit} is no audit. Give the file that `keras-sfrl audit --json` writes."
        ) from error
    if figures.get("model") not in (None, servable.digest):
        raise ValueError(
            "The audit is of another model, or of another threshold. Audit this one."
        )
    own, indexes = servable.classes.tolist(), list(range(len(servable.classes)))
    is_named = indexes not in (own, classes)
    differs = sorted(class_keys(classes)) != sorted(class_keys(own))
    if differs if is_named else len(classes) != len(own):
        raise ValueError(
            f"The audit is of another model: it has the classes {classes}, and this "
            f"model has {own}."
        )
    omits_small = judged is not figures
    return _without_rare_groups(found) | {
        "summary": summary,
        "omits_small": omits_small,
    }


def _without_rare_groups(audit: dict[str, Any]) -> dict[str, Any]:
    """A card gets shared, and a group of a few rows may point to a person."""
    kept = [row for row in audit["by_group"] if row["size"] >= FEWEST_ROWS_TO_KEEP]
    rare = {
        group_name(row["group"].values(), row["group"])
        for row in audit["by_group"]
        if row["size"] < FEWEST_ROWS_TO_KEEP
    }
    findings = [
        sentence
        for sentence in audit["findings"]
        if not any(re.search(rf"(“|[:;] ){re.escape(n)}[”;.]", sentence) for n in rare)
    ]
    return audit | {"by_group": kept, "findings": findings, "rare_groups": len(rare)}


def _card(servable: Servable, name: str, audit: dict[str, Any] | None) -> str:
    inputs = [
        {
            "signature": signature_name,
            "name": input_name,
            "type": "string" if rows.dtype == object else rows.dtype.name,
            "shape": " × ".join(map(str, ("batch", *rows.shape[1:]))),
            "note": signature.notes[input_name],
        }
        for signature_name, signature in servable.signatures.items()
        for input_name, rows in signature.sample.items()
    ]
    return render(
        "model_card.md",
        name=name,
        inputs=inputs,
        requests=[_request_file(each) for each in servable.signatures],
        classes=servable.classes.tolist(),
        positive=servable.positive,
        threshold=servable.threshold,
        width=servable.expected["embedding"].shape[1],
        settings=to_plain(servable.settings),
        audit=audit,
    )

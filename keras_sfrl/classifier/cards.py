"""The model card of an export."""

import json
import re
from pathlib import Path
from typing import Any

from keras_sfrl.auditing.counts import FAIRNESS_METRICS
from keras_sfrl.auditing.groups import group_name
from keras_sfrl.auditing.report import render
from keras_sfrl.auditing.result import Audit
from keras_sfrl.export.servable import Servable
from keras_sfrl.export.versions import request_file
from keras_sfrl.frames.cells import FEWEST_ROWS_TO_KEEP
from keras_sfrl.frames.classes import class_keys
from keras_sfrl.frames.writing import to_plain

_AUDIT_FIGURES = ("accuracy", *FAIRNESS_METRICS)


def model_card(servable: Servable, name: str, audit: Any) -> str:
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
        requests=[request_file(each) for each in servable.signatures],
        classes=servable.classes.tolist(),
        positive=servable.positive,
        threshold=servable.threshold,
        balance=servable.balance,
        width=servable.expected["embedding"].shape[1],
        settings=to_plain(servable.settings),
        audit=_audit_figures(audit, servable),
    )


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


def _people(group: dict[str, Any]) -> int:
    return group.get("people", group["size"])


def _without_rare_groups(audit: dict[str, Any]) -> dict[str, Any]:
    """A card gets shared, and a group of a few people may point to one."""
    kept = [row for row in audit["by_group"] if _people(row) >= FEWEST_ROWS_TO_KEEP]
    rare = {
        group_name(row["group"].values(), row["group"])
        for row in audit["by_group"]
        if _people(row) < FEWEST_ROWS_TO_KEEP
    }
    findings = [
        sentence
        for sentence in audit["findings"]
        if not any(re.search(rf"(“|[:;] ){re.escape(n)}[”;.]", sentence) for n in rare)
    ]
    return audit | {"by_group": kept, "findings": findings, "rare_groups": len(rare)}

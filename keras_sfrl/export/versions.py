"""Numbered versions, as TensorFlow Serving expects them, each with sample requests."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_sfrl.export.folders import drafted
from keras_sfrl.export.servable import DEFAULT_SIGNATURE, Servable


def write_next_version(servable: Servable, folder: Path, card: str) -> Path:
    with drafted(servable, folder, folder) as draft:
        (draft / "model_card.md").write_text(card, "utf-8")
        for name, signature in servable.signatures.items():
            request = {"signature_name": name, "instances": [_row(signature.sample)]}
            text = json.dumps(request, ensure_ascii=False) + "\n"
            (draft / request_file(name)).write_text(text, "utf-8")
        return _move_to_next_version(draft, folder)


def _move_to_next_version(draft: Path, folder: Path) -> Path:
    while True:
        taken = (int(p.name) for p in folder.iterdir() if p.name.isdecimal())
        version = folder / str(max(taken, default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:
            if not version.exists():  # Otherwise another export got there first.
                raise


def request_file(signature: str) -> str:
    return "request.json" if signature == DEFAULT_SIGNATURE else f"{signature}.json"


def _row(sample: dict[str, np.ndarray]) -> dict[str, Any]:
    """The first one, as TensorFlow Serving's REST API takes it."""
    return {
        name: {"b64": base64.b64encode(rows[0]).decode()}
        if isinstance(rows[0], bytes)
        else rows[:1].tolist()[0]
        for name, rows in sample.items()
    }

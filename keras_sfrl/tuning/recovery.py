"""Mends a search that was killed while KerasTuner wrote one of its files."""

import json
import shutil
from pathlib import Path
from typing import Any

from keras_tuner import Oracle
from keras_tuner.engine.trial import Trial, TrialStatus

from keras_sfrl.files import write_text

_ENDED = (TrialStatus.COMPLETED, TrialStatus.FAILED)


def mend(folder: Path, new_oracle: Oracle) -> None:
    """Keeps the trials that ended whole, up to the first that did not."""
    if all(_read(file) is not None for file in folder.rglob("*.json")):
        return
    kept: list[Trial] = []
    for path in sorted(folder.glob("trial_*"), key=lambda p: int(p.name.split("_")[1])):
        saved = _read(path / "trial.json")
        # Trials are numbered by their count, so none may be missing.
        if saved and saved["status"] in _ENDED and int(saved["trial_id"]) == len(kept):
            kept.append(Trial.from_state(saved))
        else:
            shutil.rmtree(path)
    numbers = [trial.trial_id for trial in kept]
    state = new_oracle.get_state() | {"start_order": numbers, "end_order": numbers}
    state["seed_state"] += 1000 * len(kept)  # Or it would draw their values again.
    write_text(json.dumps(state), folder / "oracle.json", overwrite=True)
    for file in folder.glob("*.json"):
        if _read(file) is None:
            write_text("{}", file, overwrite=True)  # A tuner has no state of its own.


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None

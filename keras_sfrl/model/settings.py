"""The settings that tell one layer or optimizer from another of its class."""

from typing import Any

import keras


def plain_settings(part: keras.Layer | keras.Optimizer, owner: str) -> dict[str, Any]:
    """Without names, seeds and code, which differ between runs of one program."""
    try:
        config = part.get_config()
    except (NotImplementedError, TypeError, ValueError):  # It need not be savable.
        return {}
    return _plain(config, owner)


def _plain(config: dict[str, Any], owner: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            if key in ("learning_rate", "inner_optimizer") or "regularizer" in key:
                found |= _plain(value.get("config", {}), f"{owner}'s {key}")
        elif key not in ("name", "seed") and all(
            isinstance(part, str | int | float | None)
            for part in keras.tree.flatten(value)
        ):
            found[f"{owner}'s {key}"] = value
    return found

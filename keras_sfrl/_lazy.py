"""Names that load on first use. Frameworks take seconds, and much does without them."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def loader(package: str, homes: Mapping[str, str | None]) -> Callable[[str], Any]:
    """A package's `__getattr__`. A name whose home is None is itself a module."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes[name] or name}")
        return getattr(module, name) if homes[name] else module

    return load

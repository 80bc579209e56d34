"""Names for values whose class depends on the back end."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Matrix: TypeAlias = Any
"""An array with one row per example, or a `Selection` of one."""
Nested: TypeAlias = Any
"""A tensor or an array, or a dict or tuple of them, with one row per example."""

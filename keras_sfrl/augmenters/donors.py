"""The other rows of a batch that a view borrows from."""

from keras import ops

from keras_sfrl._types import Tensor


def donor_distance(draw: Tensor, rows: Tensor) -> Tensor:
    """For a draw from 0 to 1, how far on lies a random row that is not this one."""
    return 1 + ops.cast(draw * ops.cast(rows - 1, "float32"), "int32")

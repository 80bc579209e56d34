import numpy as np
import pytest
from helpers import values

from keras_sfrl.augmenters import TableAugmenter

ROWS = np.arange(2000, dtype="float32")[:, None]


def view(augmenter, table):
    return values([augmenter(table, training=True)])[0]


@pytest.mark.parametrize("rate", [0.0, 0.3, 1.0])
def test_whole_columns_come_from_other_rows_at_the_given_rate(rate):
    offsets = np.arange(6, dtype="float32") / 8

    donors = view(TableAugmenter([1, 3, 2], rate), ROWS + offsets) - offsets

    assert np.isin(donors, ROWS).all()
    assert (donors == donors[:, [0, 1, 1, 1, 4, 4]]).all()
    replaced = donors[:, [0, 1, 4]] != ROWS
    assert replaced.mean(axis=0) == pytest.approx([rate] * 3, abs=0.04 * (0 < rate < 1))
    assert replaced.all(axis=1).mean() == pytest.approx(rate**3, abs=0.02)


def test_every_other_row_is_an_equally_likely_donor():
    table = np.tile(ROWS[:4], (1, 6000))

    first_row = view(TableAugmenter(rate=0.6), table)[0].astype(int)

    assert np.bincount(first_row) / 6000 == pytest.approx(
        [0.4, 0.2, 0.2, 0.2], abs=0.03
    )


def test_dict_inputs_keep_their_shapes_and_types():
    table = {
        "job": np.eye(3, dtype="float32")[np.arange(50) % 3],
        "id": np.arange(50, dtype="int32"),
    }

    views = TableAugmenter({"job": [3]}, rate=0.5)(table, training=True)

    job, ids = values([views["job"], views["id"]])
    assert (job.sum(axis=1) == 1).all()
    assert (job != table["job"]).any()
    assert (ids.shape, ids.dtype) == ((50,), np.int32)


def test_nothing_changes_outside_training_or_in_a_batch_of_one():
    augmenter = TableAugmenter(rate=1.0)

    assert (values([augmenter(ROWS)])[0] == ROWS).all()
    assert view(augmenter, ROWS[7:8]) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rate": 1.5}, "`rate` must be"),
        ({"column_widths": [1, 0]}, "whole numbers"),
        ({"column_widths": 3}, "must be a list"),
        ({"column_widths": [1, 2]}, "add up to the 1 features"),
        ({"column_widths": {"job": [1]}}, "keys of the inputs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        TableAugmenter(**arguments)(ROWS)

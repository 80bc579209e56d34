"""Every kind of source gives `fit` the same batches."""

import functools

import keras
import numpy as np
import pytest
from helpers import (
    HELD_OUT,
    LABELED,
    QUICK,
    UNLABELED,
    as_dict,
    assert_finite,
    assert_same,
    built,
    dict_model,
    differ,
    grouped,
    make_model,
    tf_data,
    values,
)
from keras import tree

from keras_sfrl.backends.devices import Devices
from keras_sfrl.streams.pairing import PairedStreams, unpack


class Slices(keras.utils.PyDataset):
    def __init__(self, arrays, size, **options):
        super().__init__(**options)
        self.arrays, self.size = arrays, size

    def __len__(self):
        return -(-len(tree.flatten(self.arrays)[0]) // self.size)

    def __getitem__(self, index):
        rows = slice(index * self.size, (index + 1) * self.size)
        return tree.map_structure(lambda array: array[rows], self.arrays)


def data_loader(arrays, size):
    torch = pytest.importorskip("torch")
    count = len(tree.flatten(arrays)[0])
    rows = [tree.map_structure(lambda a, i=i: a[i], arrays) for i in range(count)]
    return torch.utils.data.DataLoader(rows, size)


SOURCES = {
    "tf.data": tf_data,
    "unknown length": lambda *args: tf_data(*args).filter(lambda *_: True),
    "PyDataset": Slices,
    "PyDataset with workers": functools.partial(Slices, workers=2),
    "DataLoader": data_loader,
}


@functools.cache
def trained_on_arrays():
    model = dict_model()
    history = model.fit(
        as_dict(UNLABELED),
        (as_dict(LABELED[0]), LABELED[1]),
        batch_size=24,
        labeled_batch_size=16,
        validation_data=(as_dict(HELD_OUT[0]), HELD_OUT[1]),
        epochs=2,
        shuffle=False,
        **QUICK,
    )
    return model.get_weights(), history.history


@pytest.mark.core
@pytest.mark.filterwarnings("error:Your input ran out")
@pytest.mark.parametrize(
    ("kind", "steps_per_execution"),
    [*((kind, 1) for kind in SOURCES), ("tf.data", 2), ("unknown length", 2)],
)
def test_every_source_trains_as_arrays_do(kind, steps_per_execution):
    source, model = (
        SOURCES[kind],
        dict_model(steps_per_execution=grouped(steps_per_execution)),
    )

    history = model.fit(
        source(as_dict(UNLABELED), 24),
        labeled=source((as_dict(LABELED[0]), LABELED[1]), 16),
        validation_data=source((as_dict(HELD_OUT[0]), HELD_OUT[1]), 25),
        epochs=2,
        shuffle=False,
        **QUICK,
    ).history

    weights, expected = trained_on_arrays()
    assert_same(model.get_weights(), weights, 1e-5)
    assert_same([history[name] for name in expected], list(expected.values()), 1e-4)


def test_a_tensor_dataset_and_a_data_frame_need_no_unwrapping():
    torch, pd = pytest.importorskip("torch"), pytest.importorskip("pandas")
    rows = torch.utils.data.TensorDataset(torch.tensor(UNLABELED))
    frame = pd.DataFrame(LABELED[0])

    loader = torch.utils.data.DataLoader(rows, 32)
    assert_finite(make_model().fit(loader, (frame, pd.Series(LABELED[1])), **QUICK))


def test_all_forms_of_labels_give_the_same_model():
    x, y = LABELED

    def trained(labels):
        model = make_model(compile_with={"metrics": ["acc"]}, top_k="auto")
        history = model.fit(
            UNLABELED,
            (x, labels),
            validation_data=(x, labels),
            pretrain_epochs=1,
            verbose=0,
        ).history
        assert history["val_acc"] == pytest.approx(history["val_accuracy"])
        return [*model.get_weights(), history["val_loss"]]

    expected = trained(y)
    assert_same(trained(y[:, None]), expected)
    assert_same(trained(np.eye(2)[y]), expected)


def epochs_of(unlabeled, labeled, count=2, **options):
    """The row numbers in each step of each epoch: unlabeled, then labeled."""
    model = make_model(**options.pop("settings", {}))
    defaults = dict.fromkeys(
        [
            "batch_size",
            "steps_per_epoch",
            "shuffle",
            "class_weight",
            "validation_data",
            "validation_split",
            "validation_steps",
            "validation_batch_size",
        ]
    )
    data = PairedStreams(
        model,
        unlabeled,
        labeled,
        Devices(),
        entity=None,
        picked=None,
        **{**defaults, "labeled_batch_size": "auto", **options},
    )
    for model.progress.epochs in range(1, count + 1):
        steps = map(unpack, data.adapter.get_numpy_iterator())
        yield list(
            zip(
                *[(u[:, 0].tolist(), rows.x[:, 0].tolist()) for u, rows in steps],
                strict=True,
            )
        )


def numbered(rows):
    return np.arange(rows, dtype="float32")[:, None], np.arange(rows) % 2


def test_an_epoch_is_one_pass_and_the_labeled_stream_repeats_reshuffled():
    first, second = epochs_of(numbered(50)[0], Slices(numbered(12), 6), batch_size=8)

    for unlabeled, labeled in (first, second):
        assert sorted(np.concatenate(unlabeled)) == list(range(50))
        passes = [tuple(labeled[i] + labeled[i + 1]) for i in (0, 2, 4)]
        assert all(sorted(rows) == list(range(12)) for rows in passes)
        assert len(set(passes)) == 3
    assert first[0] != second[0]
    assert first[1] != second[1]


def test_short_epochs_go_on_through_the_rows():
    epochs = epochs_of(numbered(24)[0], numbered(4), 3, batch_size=4, steps_per_epoch=2)

    assert sorted(np.ravel([unlabeled for unlabeled, _ in epochs])) == list(range(24))


@pytest.mark.parametrize(
    ("settings", "batch_size", "expected"),
    [
        ({}, 100, 100),
        ({}, 8, 32),
        ({}, 600, 500),
        ({"top_k": 7}, 8, 500),
        ({"whole_labeled_set": True}, 8, 500),
    ],
)
def test_the_automatic_labeled_batch(settings, batch_size, expected):
    ((_, labeled),) = epochs_of(
        numbered(1200)[0], numbered(500), 1, batch_size=batch_size, settings=settings
    )

    assert {len(set(rows)) for rows in labeled} == {expected}


@pytest.mark.core
def test_no_batch_of_a_generator_is_lost_between_epochs():
    batches = iter(np.split(UNLABELED, 8))
    model = make_model()

    model.fit(batches, LABELED, steps_per_epoch=2, epochs=3, **QUICK)

    assert values([model.optimizer.head.iterations]) == [6]
    assert len(list(batches)) == 2


def test_an_endless_stream_trains_for_steps_per_epoch():
    model = make_model(compile_with={"steps_per_execution": 2})

    model.fit(
        tf_data(UNLABELED, 16).repeat(), LABELED, steps_per_epoch=5, epochs=2, **QUICK
    )

    assert values([model.optimizer.head.iterations]) == [10]


@pytest.mark.core
def test_a_generator_that_runs_out_is_an_error_and_no_weight_is_lost():
    model = built(make_model())
    start = model.get_weights()

    with pytest.raises(ValueError, match="only once"):
        model.fit(
            iter([UNLABELED]), LABELED, validation_data=HELD_OUT, epochs=2, **QUICK
        )

    assert differ(model.get_weights(), start)


def test_a_step_that_cannot_be_traced_loses_no_weight():
    class Broken(keras.layers.Identity):
        def call(self, inputs):
            raise ZeroDivisionError("a fault of the user's")

    model = built(make_model(augmenter=Broken()))
    start = model.get_weights()

    with pytest.raises(ZeroDivisionError):
        model.fit(UNLABELED, LABELED, **QUICK)

    assert_same(model.get_weights(), start)

"""One person's rows stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
import stand_ins
from helpers import UNLABELED, blobs, make_model
from kinds import KINDS, vector_classifier
from loans import TEST, TRAIN, make_classifier
from pictures import numbered, numbers_in, save

import keras_sfrl as sfrl
from keras_sfrl.classifier.regression import tuning_folds
from keras_sfrl.classifier.rows import Rows
from keras_sfrl.classifier.sampling import Sampling
from keras_sfrl.comparison.splits import split_rows
from keras_sfrl.comparison.study import Study
from keras_sfrl.datasets import roles
from keras_sfrl.model import pretraining
from keras_sfrl.people import joined
from keras_sfrl.vectors.reading import vector_examples

pytestmark = pytest.mark.any_backend


def are_apart(people, first, second):
    return len(people[second]) > 0 and not {*people[first]} & {*people[second]}


@pytest.mark.parametrize("seed", range(20))
def test_no_split_cuts_through_a_person(seed):
    rng = np.random.default_rng(seed)
    people = rng.zipf(1.3, 400) % rng.integers(60, 200)
    classes = rng.choice([-1, 0, 1, 2], 400, p=[0.3, 0.4, 0.2, 0.1])
    labels, known = pd.Series(classes).where(classes >= 0), classes >= 0

    rows = Rows.split(
        np.arange(400)[:, None], classes, 0.2, seed, Sampling.plain(400, people)
    )
    folds = list(sfrl.LabeledFolds(3, entity=people).split(None, labels))
    (split,) = split_rows(known, None, None, [seed], people)

    assert are_apart(people, rows.unlabeled(8)[:][:, 0], rows.held[0][:, 0])
    assert all(are_apart(people, *fold) for fold in folds)
    assert sorted(np.concatenate([f[1] for f in folds])) == [*np.flatnonzero(known)]
    assert are_apart(people, split.training, split.test)
    assert known[split.test].all()
    inner = tuning_folds(classes[known], rows.sampling.take(known))
    assert inner
    assert all(are_apart(people[known], *fold) for fold in inner)


def test_links_join_people_however_indirectly():
    people = joined(np.array([7, 7, 8, 8, 9]), np.array([1, 2, 2, 3, 4]))

    assert people.tolist() == [0, 0, 0, 0, 1]
    assert joined(np.arange(5), None) is None


def test_folds_take_a_column_or_scikit_learns_groups():
    table = TRAIN.assign(who=TRAIN.index % 50)

    by_name = sfrl.LabeledFolds(entity="who").split(table, table.repaid)
    by_groups = sfrl.LabeledFolds().split(table, table.repaid, table.who)

    for (train, test), (_, same) in zip(by_name, by_groups, strict=True):
        assert are_apart(table.who, train, test)
        assert test.tolist() == same.tolist()


def test_pretraining_holds_out_whole_people(monkeypatch):
    def train(trainer, trained, epochs, held, *others):
        sides.extend([trained.x[:, 0], held.x[:, 0]])

    sides, (x, y), people = [], blobs(60), np.arange(60) // 4
    x[:, 0] = people
    monkeypatch.setattr(pretraining.Pretrainer, "train", train)

    make_model().fit(UNLABELED, (x, y), entity=people, epochs=0, verbose=0)

    assert [len(side) for side in sides] == [48, 12]
    assert not {*sides[0]} & {*sides[1]}
    with pytest.raises(ValueError, match="a value for each row"):
        make_model().fit(UNLABELED, (x, y), entity=people[:9])


def test_the_entity_is_no_input_and_audits_remember_it():
    table = TRAIN.assign(who=TRAIN.index % 50, who_age=TRAIN.index % 50 * 1.5)

    model = make_classifier(epochs=0).fit(table, "repaid", entity="who")

    assert model.columns_.type[["who", "who_age"]].tolist() == ["left out", "number"]
    result = model.audit(TEST.assign(who=TEST.index // 3, who_age=3), groups="sex")
    assert "100 people" in result.findings[-1]
    assert len(model.hardest_rows(table, "repaid"))
    with pytest.raises(ValueError, match="give it here too"):
        model.hardest_rows(table.drop(columns="who"), "repaid")


def test_people_of_the_audit_table_are_not_trained_on(monkeypatch):
    stand_ins.use(monkeypatch)
    table, audited = (
        TRAIN.assign(who=TRAIN.index % 100),
        TEST.assign(who=TEST.index + 90),
    )

    result = sfrl.compare(
        table, "repaid", groups="sex", entity="who", audit_table=audited, splits=2
    )

    assert result.notes[1].startswith("40 more rows")


def test_copies_of_a_vector_count_as_one_person():
    kind = KINDS["vectors"]
    x = np.vstack([kind.X[:130], kind.X[:70]])

    rows = vector_classifier().read(x, kind.y[:200]).rows

    assert rows.is_held[:70].any()
    assert rows.is_held[:70].tolist() == rows.is_held[130:].tolist()


def test_a_placeholder_that_many_share_does_not_join_them():
    x, y = KINDS["vectors"].X.copy(), np.arange(400) % 2
    x[::7] = 0

    rows = vector_classifier().read(x, y, entity=np.arange(400) // 10).rows

    assert rows.is_held.sum() == 80
    with pytest.raises(ValueError, match="only one person"):
        vector_classifier().read(x, np.arange(400) // 10, entity=np.arange(400) // 10)


def test_every_copy_of_an_audited_vector_is_set_aside():
    x, known = (
        KINDS["vectors"].X,
        pd.DataFrame({"y": [0, 1] * 200, "g": [*"aabb"] * 100}),
    )
    examples = vector_examples(np.vstack([x[:300], x[:3]]), known[:303])

    study = Study(
        examples, "y", "g", (), vector_examples(x[:20], known[:20]), vector_classifier()
    )

    assert study.shared_rows == 23


def test_further_photos_move_nobody_in_or_out_of_the_audit():
    rng, ids = np.random.default_rng(0), pd.Series(np.arange(300) % 100)

    def audited(ids):
        lots = rng.random(len(ids))
        people = roles.lots_of_people(ids, lots, 0)
        return {*ids[roles.draw_audit(lots, lots < 2, pd.DataFrame(), 0.2, people)]}

    assert audited(ids[:200]) == audited(ids[::-1].astype(float))
    assert 10 < len(audited(ids)) < 30


def test_a_folders_audit_set_is_of_other_people(tmp_path):
    numbers = np.arange(90)
    for number in numbers:
        save(numbered(number), tmp_path / f"{number}.png")
    table = pd.DataFrame(
        {"file": [f"{n}.png" for n in numbers], "who": numbers // 3, "sex": "f"}
    ).assign(label=pd.Series(numbers % 2).where(numbers % 3 > 0))

    data = sfrl.datasets.from_folder(
        tmp_path, table=table, groups="sex", entity="who", audit=6, image_size=8
    )

    trained = numbers_in(data.unlabeled) + numbers_in(data.labeled)
    assert are_apart(numbers // 3, trained, numbers_in(data.audit))
    assert np.unique(data.audit_people, return_counts=True)[1].tolist() == [2] * 6

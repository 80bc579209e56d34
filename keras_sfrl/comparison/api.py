"""`compare`: trains the model and its peers on the same rows, split after split."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras
import pandas as pd
from sklearn.base import clone

from keras_sfrl import checks
from keras_sfrl.backends import backend
from keras_sfrl.classifier import display
from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.classifier.examples import is_name
from keras_sfrl.comparison import names
from keras_sfrl.comparison.result import Comparison
from keras_sfrl.comparison.splits import Split, overlap
from keras_sfrl.comparison.study import Study
from keras_sfrl.frames import columns
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.tables.schema import UnknownCellsWarning


def compare(
    table: Any,
    label: Any = None,
    *,
    groups: Any = None,
    entity: Any = None,
    picked: Any = None,
    sample_weight: Any = None,
    ignore: Sequence[str] = (),
    audit_table: Any = None,
    classifier: Classifier | None = None,
    splits: int = 5,
    seed: int = 0,
    labeled: int | None = None,
    ceilings: bool = False,
    best_peer: str | None = None,
    verbose: int = 1,
) -> Comparison:
    """Answers "did it help on my data?", and the answer may be no.

    Args:
        table: the examples, as `classifier` takes them. Those with no label are trained
            on, and never tested.
        label: the name of their column of labels, or the labels.
        groups: the names of the sensitive columns, or their values. No model or peer
            gets them. By default, all are judged on the groups that keras-sfrl finds.
        entity: the name of the column of people's ids, or the ids. Nobody is then both
            trained on and tested.
        picked: as in `fit`. Models train on those rows, and are not tested on them.
        sample_weight: as in `fit`. Test rows count by it too, if their table has it.
        ignore: more columns to withhold.
        audit_table: labeled rows with the `groups` columns, to test on in place of
            rows of `table`.
        classifier: an unfitted one, whose settings neural peers share. By default a
            `TableClassifier`. Its `balance`, or else 0.01, is the balanced model's.
        splits: how many splits to average over. More give narrower intervals.
        seed: that of the first split. The others count up from it.
        labeled: keeps only this many of each split's training labels.
        ceilings: also trains the two models that get more: one the labels that
            `labeled` hides, the other the groups of the training rows.
        best_peer: the peer to judge against. By default it is the one with the highest
            worst-group accuracy on these splits, a choice that favors the peers.
        verbose: 0 prints nothing.
    """
    checks.whole_number("splits", splits, least=2)
    checks.whole_number("seed", seed, least=0)
    checks.one_of("best_peer", best_peer, (None, *names.PEERS))
    classifier = TableClassifier() if classifier is None else clone(classifier)
    classifier.set_params(verbose=verbose)
    examples = classifier.examples(table).given(entity, picked, sample_weight)
    audited = None
    if audit_table is not None:
        named = getattr(label, "name", None) or label, entity
        if not all(given is None or is_name(given) for given in named):
            raise ValueError(
                "With `audit_table`, `label` and `entity` must name columns of both."
            )
        audited = classifier.examples(audit_table)
        weights = audited.find(getattr(examples.weights, "name", None))
        audited = audited.given(entity, sample_weight=weights)
    # Some test rows always hold a rare category, and every model meets the same ones.
    with (
        warnings.catch_warnings(action="ignore", category=UnknownCellsWarning),
        backend.many_models(),
    ):
        withheld = columns.as_names(ignore)
        study = Study(examples, label, groups, withheld, audited, classifier)
        planned = study.splits(range(seed, seed + splits), labeled)
        records = _run(study, planned, ceilings, verbose)
    allowance = overlap(study.has_audit_table)
    return Comparison(
        records, allowance, best_peer, len(study.classes), _notes(study, planned)
    )


def _run(
    study: Study, planned: list[Split], ceilings: bool, verbose: int
) -> pd.DataFrame:
    models, first = 1 + len(study.models(planned[0], ceilings)), study.task(planned[0])
    if verbose:
        display.print_columns(first.training.reader.notes)
        print(f"Training {models} models on each of {len(planned)} splits", flush=True)
    verbosity = display.bar_verbosity(verbose)
    bar = keras.utils.Progbar(
        models * len(planned), verbose=verbosity, unit_name="model"
    )
    bar.update(0)
    records = []
    for split in planned:
        task = first if split is planned[0] else study.task(split)
        for of_one_model in study.run(split, task, ceilings):
            records += of_one_model
            bar.add(1)
    return pd.DataFrame(records)


def _notes(study: Study, planned: list[Split]) -> list[str]:
    is_labeled, tested = planned[0].labeled, len(planned[0].test)
    notes = [
        f"Means over {len(planned)} splits. Each trains on {is_labeled.sum():,} "
        f"labeled and {(~is_labeled).sum():,} unlabeled rows, and tests on {tested:,}."
    ]
    if not study.has_groups:
        notes.append(
            "No groups were given, so these are the clusters that keras-sfrl found in "
            "each split, which favors its balance. Finding no gap between them does "
            "not show that there is none."
        )
    if study.shared_rows:
        notes.append(
            f"{study.shared_rows:,} more rows match one in the audit table, so no "
            "model was trained on them."
        )
    if study.positive is not None:
        notes.append(f"The positive class is “{study.classes[study.positive]}”.")
    return [*notes, f"“{names.BALANCED}” has a balance of {study.balance:g}."]

"""One set of examples, made ready for a comparison, and the work of each split."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.flaws import constant_class, why_useless
from keras_sfrl.auditing.groups import intersect
from keras_sfrl.auditing.subject import FOUND_GROUP
from keras_sfrl.classifier import balancing, decisions, regression
from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.rows import training_classes
from keras_sfrl.comparison import names, peers
from keras_sfrl.comparison.splits import Split, also_audited, split_rows
from keras_sfrl.fingerprints import fingerprints
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import DataWarning, Levels
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.entities import entity_codes
from keras_sfrl.people import People, among, joined
from keras_sfrl.streams.sources import Selection

_FEWEST_ROWS_TO_TEST_ON = 10
_MOST_ROWS_TO_MATCH_ON = 50_000


class Study:
    """
    Attributes:
        classes: their names.
        positive: the index of the positive class, if there is one.
        shared_rows: how many rows were set aside for being in the audit table too.
    """

    def __init__(
        self,
        examples: Examples,
        label: Any,
        groups: Any,
        ignore: Sequence[str],
        audited: Examples | None,
        classifier: Classifier,
    ) -> None:
        classifier.check_settings()
        self._classifier, self.has_audit_table = classifier, audited is not None
        self._tested = examples if audited is None else audited
        examples.require_only_records()
        self._tested.require_only_records()
        self._sensitive = {} if groups is None else self._tested.groups(groups)
        self.has_groups = groups is not None
        if self.has_groups and (
            not self._sensitive or len(intersect(self._sensitive)[1]) < 2
        ):
            raise ValueError(
                f"The columns {list(self._sensitive)} put every row in one group."
            )
        # The two tables may spell a group column's name in different cases.
        lowered = {name.lower() for name in self._sensitive}
        known = *examples.table, *examples.features
        present = [name for name in known if name.lower() in lowered]
        self._withheld = [*ignore, *present, *examples.withheld]

        labels = classifier.training_labels(examples, label)
        levels = training_classes(labels, classifier.classes, classifier.unlabeled)
        self.classes = levels.names()
        self.positive = classifier._positive_among(self.classes)
        self._examples, self._labels, self._true = examples, labels, levels.codes
        self._tested_true, self.shared_rows = levels.codes, 0
        self._tested_people = self._people_of(self._tested)
        if audited is not None:
            labels = classifier.training_labels(audited, getattr(label, "name", label))
            self._tested_true = read_codes(labels, self.classes, classifier.unlabeled)
            self._set_aside(self._shared(audited) | self._of_audited_people(audited))
        if (count := np.sum(self._tested_true >= 0)) < _FEWEST_ROWS_TO_TEST_ON:
            raise ValueError(f"Too few rows have a label to test on: {count}.")

    @functools.cached_property
    def _reader(self) -> Reader:
        """Of all examples, and so only to know them again by."""
        read = self._classifier.learn_to_read
        return read(self._examples, self._labels, self._true, self._withheld)[0]

    def _marks(self, examples: Examples) -> Matrix:
        return self._reader.marks(examples.inputs, self._reader.matrix(examples.inputs))

    def _people_of(self, examples: Examples) -> People:
        if not self._classifier.may_hold_copies:
            return joined(examples.people)
        return self._classifier.people_among(examples, self._marks(examples))

    def _of_audited_people(self, audited: Examples) -> np.ndarray:
        count = len(self._examples)
        if audited.entity is None:
            return np.zeros(count, bool)
        people = entity_codes(pd.concat([self._examples.entity, audited.entity]))
        return np.isin(people[:count], people[count:])

    def _shared(self, audited: Examples) -> np.ndarray:
        """Matches rows as the models read them, since files spell cells differently."""
        examples, has_label = self._examples, self._true >= 0
        own, theirs = (fingerprints(self._marks(each)) for each in (examples, audited))
        if self._classifier.may_hold_copies:
            return np.isin(own, theirs)
        matches = [also_audited(own, has_label, theirs)]
        # An identifier tells apart rows whose inputs are too coarse to.
        for name in audited.table.columns.intersection(self._reader.identifiers):
            cells = (
                columns.column(each.table, name, "") for each in (examples, audited)
            )
            ids = Levels.of(pd.concat(cells).astype("str")).codes.astype("uint64")
            first, second = np.split(np.append(own, theirs) + ids, [len(own)])
            matches.append(also_audited(first, has_label, second))
        return max(matches, key=np.sum)

    def _set_aside(self, is_shared: np.ndarray) -> None:
        kept, self.shared_rows = np.flatnonzero(~is_shared), int(is_shared.sum())
        self._examples, self._true = self._examples.take(kept), self._true[kept]
        self._labels = self._labels.iloc[kept]

    def splits(self, seeds: Sequence[int], labeled: int | None) -> list[Split]:
        audited = self._tested_true >= 0 if self.has_audit_table else None
        people = self._tested_people
        found = list(
            split_rows(
                self._true >= 0,
                audited,
                labeled,
                seeds,
                people,
                self._examples.is_picked,
            )
        )
        for split in found:
            shown = self._true[split.training[split.labeled]]
            counts = np.bincount(shown, minlength=len(self.classes))
            if counts.min() < regression.FOLDS:
                shared = self.shared_rows
                aside = f" {shared:,} rows are audit rows too." if shared else ""
                raise ValueError(
                    f"A comparison needs {regression.FOLDS} labeled training rows of "
                    f"each class, and a split has {counts.min()} of "
                    f"{self.classes[counts.argmin()]!r}.{aside}"
                )
        return found

    def task(self, split: Split) -> peers.Task:
        classifier = clone(self._classifier).set_params(
            balance=0.0,
            random_state=split.seed,
            verbose=0,
        )
        examples, true = self._examples.take(split.training), self._true[split.training]
        reader, matrix = self._classifier.learn_to_read(
            examples, self._labels.iloc[split.training], true, self._withheld
        )
        shown = self._shown(split)
        training = classifier.split(examples, reader, matrix, shown, self.classes)
        return peers.Task(training, classifier)

    def _shown(self, split: Split) -> np.ndarray:
        return np.where(split.labeled, self._true[split.training], -1)

    def models(self, split: Split, ceilings: bool) -> dict[str, Callable]:
        """The peers and, of the ceilings, those that these examples allow."""
        found, classes = dict(peers.MODELS), self._true[split.training]
        if ceilings and np.sum(classes >= 0) > split.labeled.sum():
            found[names.ALL_LABELS] = functools.partial(peers.with_all_labels, classes)
        known = self._examples.table if self.has_audit_table else self._sensitive
        knows_groups = self.has_groups and {*self._sensitive} <= {*known}
        if ceilings and knows_groups and len(self.classes) == 2:
            cells = {name: known[name].iloc[split.training] for name in self._sensitive}
            group, _ = intersect(cells)
            found[names.GIVEN_GROUPS] = functools.partial(peers.with_groups, group)
        return found

    def run(
        self, split: Split, task: peers.Task, ceilings: bool
    ) -> Iterator[list[dict[str, Any]]]:
        """Trains one model at a time, ours first, and yields its records.

        Ours has one for each balance, and a peer has a matched one too.
        """
        test = task.training.reader.matrix(self._tested.take(split.test).inputs)
        positive, threshold = self.positive, self._classifier.threshold
        # Thresholds are matched on training rows, so that test rows tune nothing.
        inputs = task.training.rows.inputs
        sample = Selection(inputs, np.arange(min(len(inputs), _MOST_ROWS_TO_MATCH_ON)))
        ours = peers.ours(task)
        groups = {k: v.iloc[split.test] for k, v in self._sensitive.items()}
        groups = groups or {FOUND_GROUP: ours.found_groups_of(test)}

        def record(name: str, predicted: np.ndarray, **keys: Any) -> dict[str, Any]:
            keys = {"model": name, "matched": False, "balance": np.nan} | keys
            return {"seed": split.seed} | keys | self._measure(split, predicted, groups)

        def decided(matrix: Matrix, balance: float) -> np.ndarray:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                probabilities = ours.set_params(balance=balance).probabilities_of(
                    matrix
                )
            return decisions.decide(probabilities, positive, ours.threshold_)

        rate = np.mean(decided(sample, 0.0) == positive)
        curve = {b: decided(test, b) for b in sorted({*balancing.CURVE, self.balance})}
        yield [
            record(names.OURS, curve[0]),
            record(names.BALANCED, curve[self.balance]),
            *(record(names.OURS, each, balance=b) for b, each in curve.items()),
        ]
        has_aim = self._classifier.recall or self._classifier.select
        for name, train in self.models(split, ceilings).items():
            probabilities = (predict_proba := train(task))(test)
            cuts = {False: threshold}
            if positive is not None and (name in names.PEERS or has_aim):
                matched = decisions.threshold_for_rate(
                    predict_proba(sample)[:, positive], rate
                )
                cuts[False] = matched if has_aim else threshold
                cuts |= {True: matched} if name in names.PEERS else {}
            yield [
                record(
                    name, decisions.decide(probabilities, positive, cut), matched=key
                )
                for key, cut in cuts.items()
            ]

    @property
    def balance(self) -> float:
        """That of the balanced model."""
        return self._classifier.balance or balancing.SUGGESTED

    def _measure(
        self, split: Split, predicted: np.ndarray, groups: dict[str, Any]
    ) -> dict[str, Any]:
        weights = self._tested.weights
        result = audit(
            self._tested_true[split.test],
            predicted,
            sensitive_features=groups,
            positive=self.positive,
            classes=range(len(self.classes)),
            entity=among(self._tested_people, split.test),
            sample_weight=None if weights is None else weights.iloc[split.test].array,
        )
        metrics = result.metrics_without_small or result.metrics
        return {
            "one_class": constant_class(result.counts) is not None,
            "useless": why_useless(result.counts) is not None,
            "smallest_group": int(result.counts.size.min()),
            "omits_small_groups": metrics is not result.metrics,
            **{name: float(metric.value) for name, metric in metrics.items()},
        }

"""One table, made ready for a comparison, and the work of each split."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.flaws import constant_class, why_useless
from keras_sfrl.auditing.groups import intersect
from keras_sfrl.comparison import names, peers
from keras_sfrl.comparison.splits import Split, also_audited, split_rows
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.tables import decisions
from keras_sfrl.tables.classifier import TableClassifier
from keras_sfrl.tables.inference import infer_schema
from keras_sfrl.tables.kinds import IDENTIFIER
from keras_sfrl.tables.rows import training_classes
from keras_sfrl.tables.schema import Column, to_matrix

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
        table: pd.DataFrame,
        label: str,
        groups: Sequence[str],
        ignore: Sequence[str],
        audit_table: pd.DataFrame | None,
        classifier: TableClassifier,
    ) -> None:
        self._classifier, self._label, self._groups = classifier, label, groups
        self._tested = table if audit_table is None else audit_table
        require_only_records(table)
        require_only_records(self._tested)
        self._sensitive = columns.select(self._tested, groups, "to make groups of")
        if not groups or len(intersect(self._sensitive)[1]) < 2:
            raise ValueError(f"The columns {groups} put every row in one group.")
        # The two tables may spell a group column's name in different cases.
        lowered = {name.lower() for name in groups}
        present = [name for name in table.columns if name.lower() in lowered]
        self._withheld = [*ignore, *columns.as_names(classifier.ignore), *present]

        levels = training_classes(
            self._labels(table), classifier.classes, classifier.unlabeled
        )
        self.classes = levels.names()
        self.positive = decisions.checked_positive(
            self.classes, classifier.positive, classifier.threshold
        )
        self.has_audit_table = audit_table is not None
        is_shared = np.zeros(len(table), bool)
        if audit_table is not None:
            is_shared = self._shared(table, levels.codes >= 0, audit_table)
        self._table, self.shared_rows = table[~is_shared], int(is_shared.sum())
        self._true, self._tested_true = map(self._true_of, (self._table, self._tested))
        if (count := np.sum(self._tested_true >= 0)) < _FEWEST_ROWS_TO_TEST_ON:
            raise ValueError(f"Too few rows have a label to test on: {count}.")

    def _shared(
        self, table: pd.DataFrame, has_label: np.ndarray, audit_table: pd.DataFrame
    ) -> np.ndarray:
        """Matches rows as the models read them, since files spell cells differently."""
        schema, notes = self._schema(table)
        tables = table, audit_table
        own, audited = (to_matrix(each, schema, warn_about=()) for each in tables)
        matches = [also_audited(own, has_label, audited)]
        # An identifier tells apart rows whose inputs are too coarse to.
        for note in notes:
            if note["note"].startswith(IDENTIFIER) and note["column"] in audit_table:
                cells = (columns.column(each, note["column"], "") for each in tables)
                ids = Levels.of(pd.concat(cells).astype("str")).codes
                with_ids = np.c_[np.vstack([own, audited]), ids]
                first, second = np.split(with_ids, [len(own)])
                matches.append(also_audited(first, has_label, second))
        return max(matches, key=np.sum)

    def _schema(self, table: pd.DataFrame) -> tuple[list[Column], list[dict[str, str]]]:
        types = self._classifier.column_types
        labels, classes = self._labels(table), self._true_of(table)
        return infer_schema(table, labels, self._withheld, types, classes)

    def _labels(self, table: pd.DataFrame) -> pd.Series:
        return columns.column(table, self._label, "to take labels from")

    def _true_of(self, table: pd.DataFrame) -> np.ndarray:
        return read_codes(self._labels(table), self.classes, self._classifier.unlabeled)

    def splits(self, seeds: Sequence[int], labeled: int | None) -> list[Split]:
        audited = self._tested_true >= 0 if self.has_audit_table else None
        found = list(split_rows(self._true >= 0, audited, labeled, seeds))
        for split in found:
            shown = self._true[split.training[split.labeled]]
            counts = np.bincount(shown, minlength=len(self.classes))
            if counts.min() < peers.FOLDS:
                shared = self.shared_rows
                aside = f" {shared:,} rows are audit rows too." if shared else ""
                raise ValueError(
                    f"A comparison needs {peers.FOLDS} labeled training rows of each "
                    f"class, and a split has {counts.min()} of "
                    f"{self.classes[counts.argmin()]!r}.{aside}"
                )
        return found

    def task(self, split: Split) -> peers.Task:
        frame = self._table.iloc[split.training].reset_index(drop=True)
        schema, notes = self._schema(frame)
        to_matrix(self._tested.iloc[split.test], schema)  # Fails before any training.
        types = {column.name: column.kind for column in schema}
        settings = self._classifier.get_params() | {
            "ignore": (),
            "column_types": types,
            "classes": "all",
            "unlabeled": (),
            "positive": None,
            "threshold": None,
            "random_state": split.seed,
            "verbose": 0,
        }
        classes = np.where(split.labeled, self._true[split.training], -1)
        return peers.Task(frame[list(types)], classes, schema, notes, settings)

    def models(self, split: Split, ceilings: bool) -> dict[str, Callable]:
        """Ours first. Of the ceilings, those that this table allows."""
        found, classes = dict(peers.MODELS), self._true[split.training]
        if ceilings and np.sum(classes >= 0) > split.labeled.sum():
            found[names.ALL_LABELS] = functools.partial(peers.with_all_labels, classes)
        has_groups = set(self._groups) <= set(self._table.columns)
        if ceilings and has_groups and len(self.classes) == 2:
            training = self._table.iloc[split.training]
            group, _ = intersect(columns.select(training, self._groups, ""))
            found[names.GIVEN_GROUPS] = functools.partial(peers.with_groups, group)
        return found

    def run(self, split: Split, ceilings: bool) -> Iterator[list[dict[str, Any]]]:
        """Trains one model at a time. Yields its record, and a peer's matched one."""
        task, test = self.task(split), self._tested.iloc[split.test]
        positive, threshold = self.positive, self._classifier.threshold
        # Thresholds are matched on training rows, so that test rows tune nothing.
        sample = task.frame.head(_MOST_ROWS_TO_MATCH_ON)
        for name, train in self.models(split, ceilings).items():
            predict_proba = train(task)
            cuts = [(threshold, False)]
            if positive is not None and name == names.OURS:
                ours = decisions.decide(predict_proba(sample), positive, threshold)
                our_rate = np.mean(ours == positive)
            elif positive is not None and name in names.PEERS:
                scores = predict_proba(sample)[:, positive]
                cuts.append((decisions.threshold_for_rate(scores, our_rate), True))
            probabilities = predict_proba(test)
            yield [
                {"seed": split.seed, "model": name, "matched": is_matched}
                | self._measure(split, decisions.decide(probabilities, positive, cut))
                for cut, is_matched in cuts
            ]

    def _measure(self, split: Split, predicted: np.ndarray) -> dict[str, Any]:
        result = audit(
            self._tested_true[split.test],
            predicted,
            sensitive_features={
                k: v.iloc[split.test] for k, v in self._sensitive.items()
            },
            positive=self.positive,
            classes=range(len(self.classes)),
        )
        metrics = result.metrics_without_small or result.metrics
        return {
            "one_class": constant_class(result.counts) is not None,
            "useless": why_useless(result.counts) is not None,
            "smallest_group": int(result.counts.size.min()),
            "omits_small_groups": metrics is not result.metrics,
            **{name: float(metric.value) for name, metric in metrics.items()},
        }

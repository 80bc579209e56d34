"""What a fitted classifier tells: whom it fails, and what to label next."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from keras_sfrl import checks
from keras_sfrl._types import Matrix
from keras_sfrl.auditing.models import audit_model
from keras_sfrl.auditing.result import Audit
from keras_sfrl.auditing.subject import FOUND_GROUP, FoundGroup, Shown, Subject
from keras_sfrl.classifier import balancing, picking
from keras_sfrl.classifier.examples import Examples
from keras_sfrl.classifier.found_groups import typical_rows
from keras_sfrl.classifier.policy import TRAIN_AGAIN
from keras_sfrl.classifier.predictor import Predictor
from keras_sfrl.fingerprints import Seen, fingerprints
from keras_sfrl.frames.cells import warn
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.people import one_row_each

_EXAMPLES_SHOWN = 12


class Examiner(Predictor):
    # Found groups

    def found_groups(self, X: Any) -> np.ndarray:
        """Each example's found group, from 1 up. Group 1 was the largest in training.

        They are clusters of the training inputs, and stand for no sex, race or age.
        """
        return self.found_groups_of(self._matrix(X))

    def found_groups_of(self, matrix: Matrix) -> np.ndarray:
        self._found_groups()
        return self.model_.run(matrix, "memberships")[0].argmax(axis=1) + 1

    def describe_groups(self) -> pd.Series:
        """For each found group of a table, the conditions that set it apart."""
        groups = self._found_groups()
        index = pd.RangeIndex(1, len(groups) + 1, name=FOUND_GROUP)
        return pd.Series(["; ".join(group.traits) for group in groups], index)

    def typical_examples(self, X: Any, count: int = 8) -> pd.DataFrame:
        """For each found `group`, the `row` in `X` of those nearest to its middle."""
        checks.whole_number("count", count, least=1)
        matrix = self._matrix(X)
        group = self.found_groups_of(matrix)
        rows = typical_rows(matrix, group, count, self.model_.grouped_by)
        pairs = [(number, row) for number, some in rows.items() for row in some]
        return pd.DataFrame(pairs, columns=["group", "row"])

    def _found_groups(self) -> list[FoundGroup]:
        check_is_fitted(self)
        if (traits := self.model_.facts.get("traits")) is None:
            raise ValueError(TRAIN_AGAIN)
        return [FoundGroup(f"{FOUND_GROUP} {n}", t) for n, t in enumerate(traits, 1)]

    def balance_curve(
        self, balances: Sequence[float] = balancing.CURVE
    ) -> pd.DataFrame:
        """For each `balance`, the found groups' expected `odds_gap`, and its `cost`.

        Both are fractions, forecast from the training examples' probabilities.
        """
        policy = self._policy()
        trades = [policy.trade(checks.share("balance", b))[1:] for b in balances]
        index = pd.Index(balances, name="balance")
        return pd.DataFrame(trades, index, ["odds_gap", "cost"])

    def balance_summary(self) -> str:
        """How far apart the found groups are, and what `balance` does or would do."""
        return self._policy().balance_summary()

    # What to label next

    def suggest(self, X: Any, y: Any = None, count: int = 100) -> pd.DataFrame:
        """The unlabeled examples that are nearest to being decided otherwise.

        Label them, and `fit` again with `picked` marking them. None is labeled already,
        or equal to one that is, or equal to another of them.

        Args:
            X: the examples to choose from.
            y: the labels that they have, or their column, as in `audit`.

        Returns:
            Up to `count` rows, the most useful first, whose `row` is a position in `X`.
        """
        checks.whole_number("count", count, least=1)
        examples, reader = self._known_examples(X), self._reader()
        examples.require_only_records()
        labels = self._usual_labels(examples) if y is None else examples.labels(y)
        is_done = np.zeros(len(examples), bool)
        if labels is not None:
            is_done = read_codes(labels, self.classes_, self.unlabeled) >= 0
        matrix, facts = reader.matrix(examples.inputs), self.model_.facts
        prints = fingerprints(reader.marks(examples.inputs, matrix))
        if "picked" in facts:
            is_done |= Seen.from_dict(facts["picked"]).holds(
                prints
            )  # Maybe in a sheet.
        policy = self._policy()
        doubts = picking.doubts(
            self.probabilities_of(matrix), policy.positive, policy.threshold
        )
        rows = picking.pick(doubts, prints, is_done, count)
        if len(rows) < count:
            warn(f"Only {len(rows):,} different examples are left to label.")
        return pd.DataFrame({"row": rows}, examples.table.index[rows])

    def identities(self, examples: Examples, shown: Sequence[str]) -> np.ndarray:
        """64 bits by which a sheet finds each example again, with no model.

        `shown` are the columns of their table that the sheet has.
        """
        return fingerprints(examples.inputs)

    def cells_to_label_by(self, examples: Examples) -> pd.DataFrame:
        """What a sheet shows of them. Nothing that was withheld is among it."""
        return examples.table.iloc[:, :0]

    def shown(self, examples: Examples) -> list[Shown]:
        return self._reader().shown(examples.inputs)

    # Audits

    def audit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        unlabeled: Any = None,
        entity: Any = None,
        picked: Any = None,
        sample_weight: Any = None,
        show_examples: bool = False,
    ) -> Audit:
        """Audits the model on rows that it was not trained on.

        Args:
            X: the rows.
            y: their labels, or a column's name. By default, the column that is named
                as the training labels were, if there is one.
            groups: the names of the sensitive columns of `X`, or else their values, as
                a DataFrame, Series, array, list or dict. By default, the found groups.
            unlabeled: the labels that mean that a row has none. By default, those of
                training.
            entity: the id of each row's person, or a column's name, for intervals that
                allow for repeated people. By default, the column that training took
                them from, if there is one.
            picked: as in `fit`. Those rows count as unlabeled.
            sample_weight: survey weights, or their column's name.
            show_examples: puts typical photos or rows of each found group in the page.
        """
        examples = self._with_people(self._known_examples(X), entity)
        examples = examples.given(picked=picked, sample_weight=sample_weight)
        reader, facts = self._reader(), self.model_.facts
        examples.require_only_records()
        if show_examples and groups is not None:
            raise ValueError("Examples are shown of found groups: give no groups.")
        labels = self._usual_labels(examples) if y is None else examples.labels(y)
        unlabeled = self.unlabeled if unlabeled is None else unlabeled
        given = None if groups is None else examples.groups(groups)
        found = self._found_groups() if given is None else []
        matrix = reader.matrix(examples.inputs)
        logits, memberships = self.model_.run(matrix, "logits", "memberships")
        probabilities = self._acting_policy().probabilities(logits, memberships)
        predicted, group = self.decide(probabilities), memberships.argmax(axis=1)
        result = audit_model(
            None if labels is None else labels.array,
            probabilities,
            self.classes_,
            predicted=predicted,
            digest=self.digest(),
            seen=facts.get("seen") and Seen.from_dict(facts["seen"]),
            marks=[reader.marks(examples.inputs, matrix)],
            sensitive_features={FOUND_GROUP: group + 1} if given is None else given,
            positive=self.positive,
            unlabeled=unlabeled,
            model_inputs=reader.columns,
            entity=examples.entity,
            picked=examples.picked,
            sample_weight=examples.weights,
        )
        result.subject, result.found_groups = self._subject(X, labels), found
        if show_examples:
            typical = typical_rows(
                matrix, group, _EXAMPLES_SHOWN, self.model_.grouped_by
            )
            for place, rows in typical.items():
                shown = examples.shown(rows, reader)
                found[place] = found[place]._replace(examples=shown)
        if labels is not None:
            true = read_codes(labels, self.classes_, unlabeled)
            is_drawn = (true >= 0) & ~examples.is_picked
            rows = one_row_each(examples.people, np.flatnonzero(is_drawn))
            is_wrong = predicted[rows] != self.classes_[true[rows]]
            result.slices = reader.slices(examples.inputs, matrix, rows, is_wrong)
        return result

    def _subject(self, X: Any, labels: pd.Series | None) -> Subject:
        label = self.label_ if labels is None or labels.name is None else labels.name
        return Subject(
            None if label is None else str(label),
            self._file,
            self.model_.facts.get("release"),
            Path(X).absolute().name if isinstance(X, str | os.PathLike) else None,
            self._policy().threshold_summary(),
            self.balance_summary() if self.balance else None,
        )

    def _usual_labels(self, examples: Examples) -> pd.Series | None:
        name = examples.find(self.label_)
        return None if name is None else examples.labels(name)

    def _with_people(self, examples: Examples, entity: Any) -> Examples:
        usual = self.model_.facts.get("entity", {}).get("column")
        return examples.given(examples.find(usual) if entity is None else entity)

"""`find_slices`: rules under which a classifier does much worse."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from keras_sfrl.auditing.api import read_outcomes
from keras_sfrl.auditing.intervals import ALPHA, rates
from keras_sfrl.frames import columns
from keras_sfrl.frames.entities import entity_codes
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.people import one_row_each
from keras_sfrl.tables.conditions import Conditions
from keras_sfrl.tables.schema import to_matrix
from keras_sfrl.tables.schema_inference import infer_schema

_COLUMNS = ("rule", "rows", "error_rate", "low", "high", "others", "p_value")
_MOST_CONDITIONS, _MOST_SLICES, _TRIES = 3, 5, 10
_SEARCHED_SHARE, _FEWEST_ROWS = 0.7, 20
_MUCH_WORSE = 1.5
_PENALTY = 4  # In log likelihood: about what the best useless condition gains.
# These bound a search's time: the cells that it reads, and those times its beam.
_MOST_CELLS, _MOST_PRODUCTS = 3_000_000, 150_000_000
_NARROWEST_BEAM, _WIDEST_BEAM = 30, 400
_ROWS_TO_INFER_FROM = 50_000

Rule = tuple[int, ...]


def find_slices(
    table: Any, y_true: Any, y_pred: Any, *, unlabeled: Any = (), entity: Any = None
) -> pd.DataFrame:
    """Finds rules of up to three conditions under which a classifier does much worse.

    It searches some of the rows, and keeps what the others confirm.

    Args:
        table: the columns that rules may use, whether or not the classifier read them.
        y_true, y_pred: the labels and the predicted classes, or their columns' names.
        unlabeled: the labels, such as -1, that mean that a row has none.
        entity: the id of each row's person, or its column. One row of each is used.

    Returns:
        Up to five slices, worst first, or none if none beats chance. Each has its
        `rule` and its `rows`. From the confirming rows alone come its `error_rate`,
        with a 95% interval from `low` to `high`; that of the `others`; and a `p_value`
        that allows for the number of rules.
    """
    frame = columns.as_frame(table)
    require_only_records(frame)
    given = {"y_true": y_true, "y_pred": y_pred, "entity": entity}
    named = {k: v.strip() for k, v in given.items() if isinstance(v, str)}
    given |= {k: columns.column(frame, v, f"for `{k}`") for k, v in named.items()}
    is_indexed = isinstance(table, pd.DataFrame)
    columns.require_paired(table=frame if is_indexed else range(len(frame)), **given)
    labels, predictions = (columns.as_series(given[k], k) for k in ("y_true", "y_pred"))
    true, predicted, _ = read_outcomes(labels, predictions, unlabeled=unlabeled)
    people = None if entity is None else entity_codes(given["entity"])
    rows = one_row_each(people, np.flatnonzero(true >= 0))
    if len(rows) == 0:
        raise ValueError("No row has a label, so no prediction is known to be wrong.")

    frame = frame.drop(columns=list(named.values()))
    some = rows[:: -(-len(rows) // _ROWS_TO_INFER_FROM)]
    schema, _ = infer_schema(frame.iloc[some], labels.iloc[some], (), None, true[some])
    matrix = to_matrix(frame, schema, warn_about=())[rows]
    return confirmed_slices(
        Conditions(schema, frame), matrix, (true != predicted)[rows]
    )


def confirmed_slices(
    conditions: Conditions, matrix: np.ndarray, is_wrong: np.ndarray
) -> pd.DataFrame:
    """Each slice must stand out among the rows that those before it have left.

    The first search that confirms nothing is the last, so only one search's rules count
    towards the chance of a slice in pure noise.
    """
    bins, order = (
        conditions.binned(matrix),
        np.random.default_rng(0).permutation(len(matrix)),
    )
    most = max(100 * _FEWEST_ROWS, _MOST_CELLS // len(bins))
    cut = min(most, round(_SEARCHED_SHARE * len(order)))
    searched, confirming = order[:cut], np.sort(order[cut:])
    is_left, found = np.ones(len(order), bool), []
    for _ in range(_MOST_SLICES):
        rows, judges = searched[is_left[searched]], confirming[is_left[confirming]]
        candidates = _candidates(conditions, bins[:, rows], is_wrong[rows])
        for rule in itertools.islice(candidates, _TRIES):
            meets = conditions.meet(rule, bins)
            p_value = _TRIES * _chance(meets[judges], is_wrong[judges])
            rate, others = _error_rates(meets[confirming], is_wrong[confirming])
            is_bad = rate.value >= _MUCH_WORSE * others
            if p_value <= ALPHA and is_bad and _adds(meets[judges], judges, is_wrong):
                figures = map(float, (*rate, others, p_value))
                found.append((conditions.text(rule), int(meets.sum()), *figures))
                is_left &= ~meets
                break
        else:
            break
    slices = pd.DataFrame(found, columns=_COLUMNS)
    return slices.sort_values("error_rate", ascending=False, ignore_index=True)


def _chance(meets: np.ndarray, is_wrong: np.ndarray) -> float:
    """Of so many errors among those rows, by Fisher's exact test."""
    drawn = len(meets), is_wrong.sum(), meets.sum()
    return float(stats.hypergeom.sf(is_wrong[meets].sum() - 1, *drawn))


def _adds(meets: np.ndarray, rows: np.ndarray, is_wrong: np.ndarray) -> bool:
    """Whether these rows do worse than all do, and not just than those left."""
    return bool(is_wrong[rows[meets]].mean() > is_wrong.mean())


def _error_rates(meets: np.ndarray, is_wrong: np.ndarray) -> tuple[Any, np.ndarray]:
    inside, outside = (rates(is_wrong[m].sum(), m.sum()) for m in (meets, ~meets))
    return inside, outside.value


def _candidates(
    conditions: Conditions, bins: np.ndarray, is_wrong: np.ndarray
) -> Iterator[Rule]:
    """The best rules, each mostly of rows that no earlier one has."""
    is_taken = np.zeros(len(is_wrong), bool)
    scores = _search(conditions, bins, is_wrong)
    for rule in sorted(scores, key=scores.__getitem__, reverse=True):
        meets = conditions.meet(rule, bins)
        if 2 * np.sum(meets & is_taken) < meets.sum():
            yield rule
            is_taken |= meets


def _search(
    conditions: Conditions, bins: np.ndarray, is_wrong: np.ndarray
) -> dict[Rule, float]:
    """A beam search, which adds one condition at a time."""
    scores: dict[Rule, float] = {}
    width = np.clip(_MOST_PRODUCTS // max(1, bins.size), _NARROWEST_BEAM, _WIDEST_BEAM)
    places = np.array([condition.place for condition in conditions.all])
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    beam: list[Rule] = [()]
    for length in range(1, _MOST_CONDITIONS + 1):
        meets = np.stack([conditions.meet(rule, bins) for rule in beam], axis=1)
        rows = conditions.sums(bins, meets)
        errors = conditions.sums(bins[:, is_wrong], meets[is_wrong])
        evidence = _evidence(rows, errors, is_wrong)
        evidence[rows == meets.sum(axis=0)] = 0  # The condition changes nothing.
        if length > 1:  # One cut of each column, or the beam fills with near copies.
            best = np.maximum.reduceat(evidence, starts)[
                np.searchsorted(places[starts], places)
            ]
            evidence[evidence < best] = 0
        added, parent = np.nonzero(evidence)
        values = evidence[added, parent]
        longer = {
            tuple(sorted((*beam[parent[n]], int(added[n])))): float(values[n])
            for n in np.argsort(-values, kind="stable")[: length * width]
        }
        if not (beam := list(longer)[:width]):
            break
        scores |= {rule: longer[rule] - _PENALTY * length for rule in beam}
    return scores


def _evidence(rows: np.ndarray, errors: np.ndarray, is_wrong: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of a higher error rate in each slice than outside it."""

    def fit(errors: Any, rows: Any) -> np.ndarray:
        right = rows - errors
        return special.entr(rows) - special.entr(errors) - special.entr(right)

    total, wrong = float(len(is_wrong)), float(is_wrong.sum())
    evidence = np.zeros(rows.shape)
    is_worse = (rows >= _FEWEST_ROWS) & (errors * total > wrong * rows)
    rows, errors = rows[is_worse].astype(float), errors[is_worse].astype(float)
    apart = fit(errors, rows) + fit(wrong - errors, total - rows)
    evidence[is_worse] = apart - fit(wrong, total)
    return evidence

"""A small table of each kind of column, and a quick classifier for it."""

import functools

import numpy as np
import pandas as pd

import keras_sfrl as sfrl

SMALL = {
    "units": (32, 16),
    "epochs": 2,
    "steps_per_epoch": 4,
    "batch_size": 32,
    "random_state": 0,
    "verbose": 0,
}


def loans(rows=400, seed=0, labeled=None):
    """`repaid` follows from income and job. Rows past `labeled` have no label."""
    rng = np.random.default_rng(seed)
    income = rng.lognormal(8, 0.6, rows).round(2)
    job = rng.choice(["clerk", "nurse", "night driver"], rows)
    risk = 3 * (np.log(income) - 8) + 2 * (job == "nurse") - 0.7
    repaid = pd.Series(np.where(risk + rng.normal(0, 0.5, rows) > 0, "yes", "no"))
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 7000,
            "income": income,
            "age": pd.Series(rng.integers(18, 70, rows)).mask(rng.random(rows) < 0.1),
            "job": job,
            "owns home": rng.random(rows) < 0.4,
            "opened": np.datetime64("2021-01-01") + rng.integers(900, size=rows),
            "sex": rng.choice(["Female", "Male"], rows),
            "repaid": repaid.where(repaid.index < (labeled or rows)),
        }
    )


TRAIN, TEST = loans(labeled=200), loans(300, seed=1)


def make_classifier(**settings):
    return sfrl.TableClassifier(**{"ignore": ["sex"], **SMALL, **settings})


@functools.cache
def fitted():
    """Shared between tests, so copy it before you change it."""
    return make_classifier().fit(TRAIN, "repaid")

"""Four public tables, and the models that `benchmarks.results` trains on each."""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from keras_sfrl.comparison import names, peers
from keras_sfrl.comparison.splits import Split
from keras_sfrl.comparison.study import Study
from recipes.compas import load_compas

PAPER, NO_SUPERVISION = "the paper's algorithm", "ours, supervision=0"
USUAL_ADAM, NO_BLEND = "ours, Adam's usual settings", "ours, blend=0"
ADAM_AS_USUAL = {"epsilon": 1e-7, "learning_rate": 1e-3}


class Task(NamedTuple):
    load: Callable[[str], pd.DataFrame]
    label: str
    group: str
    ignore: tuple[str, ...]
    labeled: int


def load_bank(path: str) -> pd.DataFrame:
    table = sfrl.read_table(path)
    return table.assign(age=table.age.astype(float).between(25, 59))


TASKS = {
    "adult": Task(
        lambda _: sfrl.datasets.load_adult(), "income", "sex", ("race", "fnlwgt"), 1000
    ),
    "compas": Task(load_compas, "two_year_recid", "race", (), 500),
    "law": Task(sfrl.read_table, "pass_bar", "race", ("male",), 1000),
    "bank": Task(load_bank, "y", "age", ("marital", "duration"), 1000),
}


def add_sources(parser: argparse.ArgumentParser) -> None:
    for name in list(TASKS)[1:]:
        parser.add_argument(f"--{name}", metavar="FILE", help="left out if not given")
    parser.set_defaults(adult="bundled")


class PaperClassifier(sfrl.TableClassifier):
    """`FairContrastiveModel.paper`, with k chosen as ours is."""

    def _new_network(self, *arguments: Any) -> sfrl.FairContrastiveModel:
        ours = super()._new_network(*arguments)
        network = ours.paper(
            ours.encoder, ours.augmenter, ours.num_classes, 1.0, seed=ours.seed
        )
        network.top_k = "auto"
        network.compile()
        return network


class Trial(Study):
    """`compare`'s study, with the ablations, and a share of wrong training labels."""

    def __init__(
        self, name: str, source: str, chosen: Collection[str], flipped: float = 0.0
    ) -> None:
        task = TASKS[name]
        arguments = task.label, [task.group], task.ignore, None, sfrl.TableClassifier()
        super().__init__(task.load(source), *arguments)
        self._chosen, self._flipped = chosen, flipped

    def task(self, split: Split) -> peers.Task:
        task = super().task(split)
        labeled = np.flatnonzero(task.classes >= 0)
        rng = np.random.default_rng([split.seed, 1])
        wrong = rng.choice(labeled, round(self._flipped * len(labeled)), replace=False)
        classes = task.classes.copy()
        classes[wrong] = 1 - classes[wrong]
        return dataclasses.replace(task, classes=classes)

    def models(self, split: Split, ceilings: bool) -> dict[str, Callable]:
        ours = functools.partial(peers.neural, sfrl.TableClassifier)
        found = super().models(split, ceilings) | {
            PAPER: functools.partial(peers.neural, PaperClassifier, blend=0.0),
            NO_BLEND: functools.partial(ours, blend=0.0),
            NO_SUPERVISION: functools.partial(ours, supervision=0.0),
            USUAL_ADAM: functools.partial(ours, **ADAM_AS_USUAL),
        }
        return {name: train for name, train in found.items() if name in self._chosen}


RIVALS = (names.OURS, *names.PEERS)
ABLATIONS = (PAPER, NO_SUPERVISION, USUAL_ADAM, NO_BLEND)
ALL = (*RIVALS, names.ALL_LABELS, names.GIVEN_GROUPS, *ABLATIONS)


def run(
    name: str,
    source: str,
    seed: int,
    models: Collection[str] = ALL,
    labeled: int | None = None,
    flipped: float = 0.0,
) -> list[dict[str, Any]]:
    trial = Trial(name, source, models, flipped)
    (split,) = trial.splits([seed], labeled or TASKS[name].labeled)
    return [record for some in trial.run(split, ceilings=True) for record in some]

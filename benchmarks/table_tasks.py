"""Four public tables, and the models that `benchmarks.results` trains on each."""

import argparse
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


def _paper(task: peers.Task) -> peers.Probabilities:
    classifier = PaperClassifier(**task.classifier.get_params())
    return peers.neural(task._replace(classifier=classifier), blend=0.0)


class Trial(Study):
    """`compare`'s study, with the ablations, and a share of wrong training labels."""

    def __init__(
        self, name: str, source: str, chosen: Collection[str], flipped: float = 0.0
    ) -> None:
        task = TASKS[name]
        classifier = sfrl.TableClassifier()
        examples = classifier.examples(task.load(source))
        super().__init__(
            examples, task.label, task.group, task.ignore, None, classifier
        )
        self._chosen, self._flipped = chosen, flipped

    def _shown(self, split: Split) -> np.ndarray:
        classes = super()._shown(split)
        labeled = np.flatnonzero(classes >= 0)
        rng = np.random.default_rng([split.seed, 1])
        wrong = rng.choice(labeled, round(self._flipped * len(labeled)), replace=False)
        classes[wrong] = 1 - classes[wrong]
        return classes

    def models(self, split: Split, ceilings: bool) -> dict[str, Callable]:
        found = super().models(split, ceilings) | {
            PAPER: _paper,
            NO_BLEND: functools.partial(peers.neural, blend=0.0),
            NO_SUPERVISION: functools.partial(peers.neural, supervision=0.0),
            USUAL_ADAM: functools.partial(peers.neural, **ADAM_AS_USUAL),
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
    runs = trial.run(split, trial.task(split), ceilings=True)
    return [record for some in runs for record in some]

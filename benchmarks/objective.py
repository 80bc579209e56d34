"""Which objective, with no groups, picks the trial that serves its worst group best?

python -m benchmarks.objective --compas FILE --law FILE --bank FILE

For each task and development seed, it trains a pool of random settings from the search
space. Each candidate objective then picks one, by the held-back labeled rows.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone

import keras_sfrl as sfrl
from benchmarks import table_tasks
from keras_sfrl.classifier.decisions import calibrating_scale, row_losses
from keras_sfrl.files import write_text
from keras_sfrl.frames.classes import read_codes
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.tuning import space
from keras_sfrl.tuning.objective import objective
from recipes import fashion

POOL, HELD, IMAGE_STEPS = 8, 200, 400
GIVEN_GROUPS = "worst-group accuracy, given the groups"


def pool(seed: int) -> Iterator[dict[str, Any]]:
    hp = keras_tuner.HyperParameters()
    for name in space.SPACE:
        space.choose(hp, name, {})
    draws = np.random.default_rng(seed).random((POOL, len(hp.space)))
    for row in draws.tolist():
        yield {p.name: p.prob_to_value(u) for p, u in zip(hp.space, row, strict=True)}


def worst_accuracy(hits: Any, groups: Any) -> float:
    return pd.Series(np.asarray(hits)).groupby(np.asarray(groups)).mean().min()


def table_trials(name: str, source: str, seed: int) -> Iterator[dict[str, Any]]:
    task = table_tasks.TASKS[name]
    study, table = table_tasks.Trial(name, source, ()), task.load(source)
    (split,) = study.splits([seed], task.labeled)
    given, test = study.task(split), table.iloc[split.test]
    read = given.training
    true = np.array(study.classes)[read_codes(test[task.label], study.classes, ())]
    for settings in pool(seed):
        settings["corruption"] = 0.3 * settings.pop("augmentation_strength")
        model = clone(given.classifier).set_params(**settings).train(read)
        yield {
            "logits": model.held_logits_,
            "classes": read.rows.held[1],
            "groups": table[task.group].iloc[split.training][read.rows.is_held],
            "top_k": settings["top_k"],
            "test": worst_accuracy(model.predict(test) == true, test[task.group]),
        }


def image_trials(name: str, folder: Path, seed: int) -> Iterator[dict[str, Any]]:
    images, test = fashion.load_task(name, seed, folder)
    held, labeled = slice(HELD), slice(HELD, fashion.LABELED)
    for settings in pool(seed):
        model = sfrl.tuning.FairContrastiveHyperModel(
            lambda hp: sfrl.encoders.conv_net(seed=seed),
            lambda hp: fashion.make_augmenter(),
            int(images.y.max()) + 1,
            **settings,
        ).build(keras_tuner.HyperParameters())
        model.fit(
            images.x[fashion.LABELED :],
            (images.x[labeled], images.y[labeled]),
            batch_size=64,
            steps_per_epoch=IMAGE_STEPS,
            verbose=0,
        )
        yield {
            "logits": np.log(model.predict(images.x[held], HELD, verbose=0) + 1e-30),
            "classes": images.y[held],
            "groups": images.group[held],
            "top_k": settings["top_k"],
            "test": fashion.audit(model, test).by_group.accuracy.min(),
        }


def candidates(trial: dict[str, Any]) -> dict[str, float]:
    """Less is better."""
    logits, y = np.array(trial["logits"]), np.array(trial["classes"])
    scaled = calibrating_scale(logits, y) * logits
    plain, calibrated = row_losses(logits, y), row_losses(scaled, y)
    hits, errors = logits.argmax(1) == y, special.softmax(scaled, 1)
    errors[np.arange(len(y)), y] -= 1

    def hardest(losses: np.ndarray, share: float) -> float:
        return np.sort(losses)[-max(1, round(share * len(y))) :].mean()

    return {
        "calibrated log loss": objective(logits, y),
        "calibrated log loss, hardest fifth": hardest(calibrated, 0.2),
        "calibrated Brier score": np.mean(errors**2),
        "log loss": plain.mean(),
        "the trial's own top-k loss": hardest(plain, trial["top_k"]),
        "accuracy": -hits.mean(),
        "worst-class accuracy": -worst_accuracy(hits, y),
        GIVEN_GROUPS: -worst_accuracy(hits, trial["groups"]),
        "a random trial": 0.0,
    }


def regrets(trials: list[dict[str, Any]]) -> pd.Series:
    """Points lost on the test rows, against the pool's best. Ties are averaged."""
    scores = pd.DataFrame(map(candidates, trials))
    test = 100 * pd.Series([trial["test"] for trial in trials])
    return scores.apply(lambda s: test.max() - test[s == s.min()].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    table_tasks.add_sources(parser)
    fashion.add_source(parser)
    parser.add_argument("--records", type=Path, default=Path("results/objective"))
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    sources = {name: getattr(args, name) for name in table_tasks.TASKS}
    tasks = [(image_trials, name, args.folder, 2) for name in fashion.TASKS]
    tasks += [(table_trials, name, path, 3) for name, path in sources.items() if path]
    found = {}
    for trials, name, source, seeds in tasks:
        for seed in range(100, 100 + seeds):
            path = args.records / f"{name}-{seed}.json"
            if not path.exists():
                text = json.dumps(to_plain(list(trials(name, source, seed))))
                write_text(text, path, overwrite=True)
            found[name, seed] = regrets(json.loads(path.read_bytes()))
    table = pd.DataFrame(found).T.groupby(level=0, sort=False).mean().T
    print(table.assign(mean=table.mean(axis=1)).round(1).to_string())


if __name__ == "__main__":
    main()

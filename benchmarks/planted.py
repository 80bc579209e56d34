"""What the alignment weights add on Tinted and Turned, and to a reused encoder.

python -m benchmarks.planted
"""

import argparse
import time

import keras
import pandas as pd

from recipes import fashion, reuse


def accuracies(model: keras.Model, test: fashion.Images) -> dict[str, float]:
    return (100 * fashion.audit(model, test).by_group.accuracy).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fashion.add_source(parser)
    parser.add_argument("--tasks", nargs="+", default=fashion.TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()

    ways = {name: (fashion.EPOCHS, name) for name in fashion.WEIGHTINGS}
    ways["pre-training alone"] = 0, "alignment"
    runs = []
    for task in args.tasks:
        for seed in args.seeds:
            images, test = fashion.load_task(task, seed, args.folder)
            for way, settings in ways.items():
                start = time.perf_counter()
                model = fashion.train(images, seed, *settings)
                run = {"task": task, "way": way, "seed": seed}
                run["seconds"] = time.perf_counter() - start
                runs.append(run | accuracies(model, test))
                print(runs[-1], flush=True)
                if task == "tinted":
                    other = reuse.reuse(model.encoder, images, seed)
                    found = accuracies(other, reuse.relabeled(test))
                    runs.append(run | {"task": "tinted, new label"} | found)
    table = pd.DataFrame(runs).groupby(["task", "way"], sort=False)
    print(table[["minority", "majority"]].agg(["mean", "min", "max"]).round(1))


if __name__ == "__main__":
    main()

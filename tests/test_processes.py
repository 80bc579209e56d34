"""Two JAX processes of two devices each, against one process of one device."""

import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import HELD_OUT, ROOT, assert_same, only_on
from PIL import Image

pytestmark = [only_on("jax"), pytest.mark.slow, pytest.mark.xdist_group("processes")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def spawn(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes)


def start(job, folder, count):
    command = ROOT / "tests" / "worker.py", job, folder, free_port()
    return [spawn(*command, index, count) for index in range(count)]


def run(job, folder, count):
    return finish(start(job, folder, count))


def finish(workers):
    """What each process printed."""
    try:
        outputs = [worker.communicate(timeout=600) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0] * len(workers), outputs
    return [printed for printed, _ in outputs]


def kept(folder, name, index=0):
    with np.load(folder / f"{name}-{index}.npz") as arrays:
        return list(arrays.values())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ("one", "two")]
    images = np.random.default_rng(0).integers(256, size=(24, 8, 8, 3), dtype="uint8")
    for count, folder in enumerate(folders, 1):
        for number, image in enumerate(images):
            path = folder / "images" / "ab"[number % 2] / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
        run("train,own_shards,folder_of_images", folder, count)
    return folders


def test_two_processes_compute_what_one_does(runs):
    one, two = runs

    for name in "run", "shards", "folder":
        assert_same(kept(two, name), kept(one, name), 1e-4)
        assert_same(kept(two, name, 1), kept(two, name))
    loaded = keras.saving.load_model(two / "model.keras")
    assert_same(loaded.predict(HELD_OUT[0][:49]), kept(one, "run")[1], 1e-4)
    assert len((two / "logs.csv").read_text().splitlines()) == 5
    (whole,), halves = kept(one, "images"), [kept(two, "images", i)[0] for i in (0, 1)]
    assert_same(halves, [whole[0::2], whole[1::2]])


def test_a_run_resumes_after_a_process_is_killed(runs, tmp_path):
    survivor, victim = start("die", tmp_path, 2)
    victim.communicate(timeout=600)
    survivor.kill()
    survivor.communicate()

    printed = run("train", tmp_path, 2)

    assert victim.returncode == -9
    assert all("[2, 3]" in lines for lines in printed)
    assert [p.name for p in (tmp_path / "backup").iterdir()] == ["run.weights.h5"]
    assert_same(kept(tmp_path, "run"), kept(runs[1], "run"))


def test_processes_that_disagree_all_say_so(tmp_path):
    for printed in run("mistakes", tmp_path, 2):
        assert "differ in their labeled rows" in printed
        assert "differ in their batches" in printed
        assert "callbacks.Checkpoint" in printed
        assert "Not all processes see" in printed
        assert "differ in their weights" in printed


def test_the_recipe_trains_on_two_machines(runs, tmp_path):
    command = [ROOT / "recipes" / "machines.py", runs[0] / "images", "--out", tmp_path]
    command += ["--coordinator", f"127.0.0.1:{free_port()}", "--machines", 2]
    command += ["--encoder", "conv_net", "--image-size", 8, "--epochs", 1]

    first, second = finish([spawn(*command, "--index", index) for index in (0, 1)])

    assert "Training on 2 devices" in first
    assert "Training" not in second
    assert keras.saving.load_model(tmp_path / "model.keras").progress.epochs == 1

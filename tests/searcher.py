"""One process of a parallel search. Each worker waits until both have a trial."""

import os
import sys
import time
from pathlib import Path

import keras_tuner as kt
from helpers import HELD_OUT, LABELED, UNLABELED

import keras_sfrl as sfrl

folder = Path(sys.argv[1])


class Meeting(kt.RandomSearch):
    def on_trial_begin(self, trial):
        (folder / f"{os.environ['KERASTUNER_TUNER_ID']}.ready").touch()
        while len(list(folder.glob("*.ready"))) < 2:
            time.sleep(0.1)


hypermodel = sfrl.tuning.FairContrastiveHyperModel(
    lambda hp: sfrl.encoders.mlp((hp.Choice("width", [8, 12]),), seed=0),
    lambda hp: sfrl.augmenters.TableAugmenter(),
    num_classes=2,
    projector=None,
)
Meeting(hypermodel, "val_loss", 2, seed=1, directory=folder).search(
    UNLABELED, LABELED, validation_data=HELD_OUT, pretrain_epochs=0, verbose=0
)

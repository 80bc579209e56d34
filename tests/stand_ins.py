"""Quick models for tests of `compare` that are not about training."""

from keras_sfrl.comparison import names, peers


class Ours:
    threshold_ = None

    def __init__(self, probabilities_of):
        self.probabilities_of = probabilities_of

    def set_params(self, **settings):
        return self


def use(monkeypatch, ours=peers.MODELS[names.LOGISTIC]):
    """`ours` takes a task, as a peer does, or is None for the real model."""
    logistic = peers.MODELS[names.LOGISTIC]
    if ours is not None:
        monkeypatch.setattr(peers, "ours", lambda task: Ours(ours(task)))
    monkeypatch.setattr(
        peers, "MODELS", dict.fromkeys([names.SIMCLR, names.LOGISTIC], logistic)
    )

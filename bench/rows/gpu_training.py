"""The H → μμ study's kind of network, trained on a GPU beside one CPU core."""

from functools import partial

import numpy as np

from bench.gpus import card, compare
from hcol.learn.devices import torch_device
from hcol.learn.discriminators import (
    Labelled,
    NetworkSettings,
    Routing,
    measure,
    train_discriminator,
)

EVENTS, FEATURES = 200_000, 30
ROUTING = Routing(0, [range(1, stop) for stop in (5, 17, FEATURES)])


def rows():
    torch_device("cuda")
    rng = np.random.default_rng(0)
    is_signal, mass = rng.random(EVENTS) < 0.5, rng.normal(size=EVENTS)
    features = rng.normal(0.3 * is_signal + 0.1 * mass, size=(FEATURES, EVENTS)).T.astype("f4")
    features[:, 0] = rng.integers(3, size=EVENTS)
    events = Labelled(features, is_signal, np.ones(EVENTS), mass)

    def agree(*models):
        """The devices shuffle differently, so the networks are only as good as each other."""
        ours, theirs = (measure(model, 0, events) for model in models)
        assert abs(ours.auc - theirs.auc) < 0.01 and abs(ours.dcor - theirs.dcor) < 0.02

    for strength, batch_size in [(0, 1024), (0.8, 4096), (0.8, 16_384)]:
        settings = NetworkSettings(epochs=10, strength=strength, batch_size=batch_size)
        train = partial(train_discriminator, events, ROUTING, settings)
        yield compare(
            f"Dense networks, λ = {strength}, batches of {batch_size:,}, {card()}",
            partial(train, device="cuda"),
            "one CPU core",
            train,
            agree=agree,
            target=2,
            rounds=1,
        )

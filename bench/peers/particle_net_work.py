"""ParticleNet's scoring and training beside weaver's, on either device."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from bench.peers import weaver_net
from bench.timing import compare
from hcol import Scorer
from hcol.learn.inputs import Clouds

PADDED_LENGTH = 128


def typical_jets(count):
    """58 particles on average."""
    sizes = np.random.default_rng(0).gamma(7, size=count)
    return weaver_net.jets((sizes * 58 / sizes.mean()).round().clip(17, PADDED_LENGTH).astype(int))


def same_scores(ours, theirs):
    # A near tie between two neighbours can fall either way, and moves that one event a little.
    differences = abs(ours - theirs).max(axis=1)
    assert np.quantile(differences, 0.9) < 1e-4 and differences.max() < 0.05, differences.max()


def ours_like(theirs):
    with tempfile.TemporaryDirectory() as folder:
        return weaver_net.converted(theirs, Path(folder))


def _clock(device):
    return time.process_time if device == "cpu" else time.perf_counter


def scoring(name, theirs, jets, *, batch_size, target, device="cpu"):
    """From arrays on the host to probabilities on the host. weaver's are padded beforehand."""
    scorer, tensors = Scorer(ours_like(theirs), device), weaver_net.padded(*jets, PADDED_LENGTH)
    theirs.to(device)
    return compare(
        f"ParticleNet scoring, {name}, {len(jets[0]):,} jets, {device}",
        lambda: scorer(*jets),
        f"weaver padded to {PADDED_LENGTH}",
        lambda: weaver_net.weaver_scores(theirs, [t.to(device) for t in tensors], batch_size),
        agree=same_scores,
        target=target,
        clock=_clock(device),
    )


def training(size, batch_size, *, target, device="cpu"):
    """Steps of AdamW. weaver's trimmer cuts each batch to about its longest events."""
    theirs = weaver_net.weaver_network(size).train()
    ours = ours_like(theirs).train().to(device)
    theirs.to(device).trimmer.warmup_steps = 0

    def stepper(network, arrays, steps):
        inputs = [torch.as_tensor(array, device=device) for array in arrays]
        labels = torch.arange(batch_size, device=device) % 10
        optimiser = torch.optim.AdamW(network.parameters(), lr=1e-5, fused=True)

        def run():
            for _ in range(steps):
                optimiser.zero_grad()
                loss = torch.nn.functional.cross_entropy(network(*inputs), labels)
                loss.backward()
                optimiser.step()
            return loss.item()

        return run

    def both(jets, length, steps):
        flat, padded = Clouds.of(*jets).arrays(), weaver_net.padded(*jets, length)
        return stepper(ours, flat, steps), stepper(theirs, padded, steps)

    # weaver's norms count its padding, so the two are the same function only where it has none.
    our_loss, their_loss = (run() for run in both(weaver_net.jets([17] * batch_size), 17, 2))
    np.testing.assert_allclose(our_loss, their_loss, rtol=1e-3)
    our_steps, their_steps = both(typical_jets(batch_size), PADDED_LENGTH, 2)
    return compare(
        f"ParticleNet training, {size}, 2 steps of {batch_size} jets, {device}",
        our_steps,
        "weaver with trimming",
        their_steps,
        agree=lambda *losses: np.testing.assert_allclose(*losses, rtol=0.1),
        target=target,
        clock=_clock(device),
    )

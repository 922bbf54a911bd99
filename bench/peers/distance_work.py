"""The data and the training step that the distance benchmarks share."""

import numpy as np
import torch


def score_and_mass(n, dtype=np.float64):
    """A falling mass spectrum, and a score that depends on it a little."""
    rng = np.random.default_rng(0)
    mass = 110 + rng.exponential(15, n)
    score = 1 / (1 + np.exp(rng.normal(size=n) - 0.01 * (mass - 125)))
    return score.astype(dtype), mass.astype(dtype)


def training_step(loss, n, device="cpu"):
    """A call that returns a float32 loss of weighted events, and its gradient."""
    score, mass = (torch.tensor(a, device=device) for a in score_and_mass(n, np.float32))
    weights = torch.linspace(0.5, 1.5, n, device=device)
    score.requires_grad_()

    def step():
        value = loss(score, mass, weights)
        return value, *torch.autograd.grad(value, score)

    return step


def steps_agree(ours, theirs):
    for got, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=2e-3 * wanted.abs().max().item())

"""The ways of summing over pairs that the `pair_backend` fixture runs through, and test data."""

from typing import NamedTuple

import numpy as np
import torch

from tests.kernels.distance.emulation import emulate_gpu

#: An emulator replaces these two.
CUDA = "cuda"


def pretend_tensors_are_on_gpu(flag):
    pass


class Backend(NamedTuple):
    name: str
    method: str

    @property
    def device(self):
        return CUDA if self.name == "cuda" else "cpu"

    def run(self, function, x, y, *per_row):
        """The value of `function`, and its gradients with respect to x and y, in NumPy."""
        pretend_tensors_are_on_gpu(self.name == "cuda")
        x, y, *per_row = (
            None if array is None else torch.tensor(array, device=self.device)
            for array in (x, y, *per_row)
        )
        value = function(x.requires_grad_(), y.requires_grad_(), *per_row)
        assert value.shape == () and value.device == x.device
        return value.item(), *(g.cpu().numpy() for g in torch.autograd.grad(value, (x, y)))


REFERENCE = Backend("dense", "")


def choose(name, monkeypatch):
    if name == "emulated":
        emulate_gpu(monkeypatch)
    method = name if name in ("sorted", "pairwise") else "auto"
    pretend_tensors_are_on_gpu(name == "cuda")
    return Backend(name, method)


def dependent(n, dx=None, dy=None, dtype=np.float64, seed=0):
    """x and y with a weak dependence and many ties, and weights of which some are zero."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, dx) if dx else n).clip(-0.5, None)
    y = 4 * rng.normal(size=(n, dy) if dy else n)
    y.reshape(n, -1)[:, 0] += 2 * x.reshape(n, -1)[:, 0] ** 2
    weights = rng.exponential(size=n) * (rng.random(n) > 0.1)
    return x.astype(dtype), y.round().astype(dtype), weights


def assert_same(ours, expected, tolerance=1e-10):
    """Each of the value and gradients agrees, relative to its largest entry."""
    for got, wanted in zip(ours, expected, strict=True):
        scale = np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=False)

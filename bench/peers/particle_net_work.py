"""ParticleNet's scoring and training beside weaver's, on either device."""

import copy
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.peers import weaver_net
from bench.timing import compare
from hcol import Scorer
from hcol.learn.devices import computing_in
from hcol.learn.inputs import Clouds

PADDED_LENGTH = 128
STEPS = 2
#: The most jets of a batch whose gradients are compared.
MOST_CHECKED = 128
#: Relative. In float32 a near tie of two neighbours, or a ReLU at zero, can fall either way.
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 5e-3
SCORE_TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "bf16": 3e-2}


def typical_jets(count):
    """58 particles on average."""
    sizes = np.random.default_rng(0).gamma(7, size=count)
    return weaver_net.jets((sizes * 58 / sizes.mean()).round().clip(17, PADDED_LENGTH).astype(int))


def same_scores(ours, theirs, tolerance=SCORE_TOLERANCES["float32"]):
    # A near tie between two neighbours can fall either way, and moves that one event a little.
    differences = abs(ours - theirs).max(axis=1)
    assert np.quantile(differences, 0.9) < tolerance, np.quantile(differences, 0.9)
    assert differences.max() < 0.05 + 5 * tolerance, differences.max()


def ours_like(theirs):
    with tempfile.TemporaryDirectory() as folder:
        return weaver_net.converted(theirs, Path(folder))


def _measuring(device):
    return {} if device == "cpu" else {"clock": time.perf_counter, "memory": False}


def _at(precision, device):
    return device if device == "cpu" else f"{precision}, {torch.cuda.get_device_name()}"


def scoring(name, theirs, jets, *, batch_size, target, device="cpu", precision="float32"):
    """From arrays on the host to probabilities on the host.

    weaver's are padded beforehand, and its trimmer cuts each batch to its longest jet.
    """
    scorer = Scorer(ours_like(theirs), device, precision=precision)
    tensors, theirs = weaver_net.padded(*jets, PADDED_LENGTH), copy.deepcopy(theirs).to(device)
    theirs.trimmer.enabled, theirs.trimmer.warmup_steps = True, 0
    if device == "cuda":
        tensors = [tensor.pin_memory() for tensor in tensors]

    def peer():
        with computing_in(precision, device):
            return weaver_net.weaver_scores(theirs, [t.to(device) for t in tensors], batch_size)

    return compare(
        f"ParticleNet scoring, {name}, {len(jets[0]):,} jets, {_at(precision, device)}",
        lambda: scorer(*jets),
        "weaver with trimming",
        peer,
        agree=partial(same_scores, tolerance=SCORE_TOLERANCES[precision]),
        target=target,
        **_measuring(device),
    )


def same_gradients(size, jets, device):
    """From the same weights, without dropout, the loss and each parameter's gradient must agree.

    As it is timed, weaver drops some particles at random and counts padding in its norms. Here it
    does neither.
    """
    theirs = weaver_net.weaver_network(size, trim=False).train()
    ours = ours_like(theirs).train().to(device)
    padded = _on(device, weaver_net.padded(*jets, max(map(len, jets[0]))))
    weaver_net.norms_skip_padding(theirs.to(device), padded[2])
    with computing_in("float32", device):
        losses = _loss(ours, _on(device, Clouds.of(*jets).arrays())), _loss(theirs, padded)
        torch.autograd.backward(losses)
    torch.testing.assert_close(*losses, rtol=LOSS_TOLERANCE, atol=0)
    # Converting the gradients as if they were weights puts them in hcol's layout.
    for parameter in theirs.parameters():
        parameter.data = parameter.grad
    wanted = dict(ours_like(theirs).named_parameters())
    # A bias that a later norm removes has no gradient but rounding.
    least = 1e-3 * max(gradient.norm() for gradient in wanted.values())
    for name, parameter in ours.named_parameters():
        error = (
            (parameter.grad.cpu() - wanted[name]).norm() / max(wanted[name].norm(), least)
        ).item()
        assert error < GRADIENT_TOLERANCE, f"the gradients of {name} differ by {error:.2g}"


def training(size, batch_size, *, target, device="cpu", precision="float32"):
    """Steps of AdamW. weaver's trimmer cuts each batch to about its longest events."""
    theirs, jets = weaver_net.weaver_network(size).train(), typical_jets(batch_size)
    ours = ours_like(theirs).train().to(device)
    theirs.to(device).trimmer.warmup_steps = 0

    def stepper(network, arrays):
        inputs = _on(device, arrays)
        optimiser = torch.optim.AdamW(network.parameters(), lr=1e-5, fused=True)

        def run():
            for _ in range(STEPS):
                optimiser.zero_grad()
                with computing_in(precision, device):
                    loss = _loss(network, inputs)
                    loss.backward()
                optimiser.step()
            return loss.item()

        return run

    return compare(
        f"ParticleNet training, {size}, {STEPS} steps of {batch_size} jets, "
        + _at(precision, device),
        stepper(ours, Clouds.of(*jets).arrays()),
        "weaver with trimming",
        stepper(theirs, weaver_net.padded(*jets, PADDED_LENGTH)),
        agree=lambda *_: same_gradients(size, [part[:MOST_CHECKED] for part in jets], device),
        target=target,
        **_measuring(device),
    )


def _on(device, arrays):
    return [torch.as_tensor(array, device=device) for array in arrays]


def _loss(network, inputs):
    logits = network(*inputs)
    labels = torch.arange(len(logits), device=logits.device) % 10
    return torch.nn.functional.cross_entropy(logits, labels)

"""The loss on a GPU, beside dense torch on the same card and beside one CPU core."""

import time
from functools import partial

import torch

import hcol
from bench.gpus import card, compare, finished
from bench.peers.dense_distance import dense_correlation
from bench.peers.distance_work import steps_agree, training_step
from bench.results import Figure
from bench.timing import Row, seconds_per_call
from hcol.learn.devices import torch_device


def on_gpu(loss, n):
    return finished(training_step(loss, n, "cuda"))


def agree(ours, theirs):
    steps_agree(*([tensor.cpu() for tensor in step] for step in (ours, theirs)))


def by_class(device, n):
    return partial(hcol.DisCoLoss(), groups=torch.arange(n, device=device) % 2 > 0)


def a_million_pairwise(work):
    step = on_gpu(hcol.DisCoLoss(method="pairwise"), 10**6)
    agree(step(), training_step(hcol.DisCoLoss(), 10**6)())
    torch.cuda.reset_peak_memory_stats()
    seconds = seconds_per_call(step, time.perf_counter, at_least=1)
    megabytes = torch.cuda.max_memory_allocated() / 1e6
    return Figure(
        work,
        f"{seconds:.3f} s, {megabytes:.0f} MB; target 0.5 s and 200 MB",
        met=seconds < 0.5 and megabytes < 200,
        numbers={"seconds": seconds, "megabytes": megabytes},
    )


def rows():
    torch_device("cuda")
    name = card()
    work = f"Pairwise loss and gradient, n = 1,000,000, {name}"
    yield Row(work, partial(a_million_pairwise, work))

    for n in (4096, 25_000, 100_000, 10**6):
        yield compare(
            f"Loss and gradient of two classes, n = {n:,}, {name}",
            on_gpu(by_class("cuda", n), n),
            "hcol on one CPU core",
            training_step(by_class("cpu", n), n),
            agree=agree,
            # The largest is sorted by that same core, after a copy.
            **({"target": 1} if n < 10**6 else {"at_most": 1.1}),
        )
    for peer, dense, target in [
        ("dense torch", dense_correlation, 50),
        ("dense torch.compile", torch.compile(dense_correlation), 2),
    ]:
        yield compare(
            f"Loss and gradient, n = 25,000, {name}",
            on_gpu(hcol.DisCoLoss(), 25_000),
            peer,
            on_gpu(dense, 25_000),
            agree=agree,
            target=target,
        )

"""The pairwise loss on a GPU, beside dense torch on the same card."""

import time

import torch

import hcol
from bench.peers.dense_distance import dense_correlation
from bench.peers.distance_work import steps_agree, training_step
from bench.results import Figure
from bench.timing import compare, seconds_per_call
from hcol.learn.devices import torch_device


def finished_step(loss, n):
    step = training_step(loss, n, "cuda")

    def call():
        result = step()
        torch.cuda.synchronize()
        return result

    return call


def rows():
    torch_device("cuda")
    card = torch.cuda.get_device_name()

    step = finished_step(hcol.DisCoLoss(), 10**6)
    steps_agree([tensor.cpu() for tensor in step()], training_step(hcol.DisCoLoss(), 10**6)())
    torch.cuda.reset_peak_memory_stats()
    seconds = seconds_per_call(step, time.perf_counter, at_least=1)
    megabytes = torch.cuda.max_memory_allocated() / 1e6
    yield Figure(
        f"Pairwise loss and gradient, n = 1,000,000, {card}",
        f"{seconds:.3f} s, {megabytes:.0f} MB; target 0.5 s and 200 MB",
        met=seconds < 0.5 and megabytes < 200,
        numbers={"seconds": seconds, "megabytes": megabytes},
    )

    for name, dense, target in [
        ("dense torch", dense_correlation, 50),
        ("dense torch.compile", torch.compile(dense_correlation), 2),
    ]:
        yield compare(
            f"Pairwise loss and gradient, n = 25,000, {card}",
            finished_step(hcol.DisCoLoss(), 25_000),
            name,
            finished_step(dense, 25_000),
            agree=steps_agree,
            target=target,
            clock=time.perf_counter,
            memory=False,
        )

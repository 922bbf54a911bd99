"""weaver's Particle Transformer on a GPU, from variables on the host to scores on the host."""

import time
import warnings

import torch

from bench.peers import padded_taggers as peer, weaver_net
from bench.rows.taggers import TRANSFORMER_INPUTS, jet_sizes, same_outputs
from bench.timing import compare
from hcol import Scorer
from hcol.learn.devices import computing_in, torch_device

JETS = 20_000


def close_outputs(ours, theirs):
    assert abs(ours - theirs).max() < 0.05, abs(ours - theirs).max()


def rows():
    device = torch_device("cuda")
    warnings.filterwarnings("ignore", ".* jets were cut")
    description = peer.describe(TRANSFORMER_INPUTS, pf=128)
    variables = peer.made_up_variables(description, **jet_sizes(JETS, 58))
    inputs = peer.padded_inputs(description, variables).values()
    tensors = [torch.from_numpy(own).pin_memory() for own in inputs]
    network = peer.transformer("ParticleTransformer", 17).to(device)
    network.trimmer.warmup_steps = 0

    def weavers(precision):
        with computing_in(precision, device):
            return weaver_net.weaver_scores(network, [own.to(device) for own in tensors], 1000)

    for precision in ("float32", "tf32"):
        scorer = Scorer(
            network,
            "cuda",
            preprocess=description,
            outputs="logits",
            ignores_padding=True,
            precision=precision,
        )
        yield compare(
            f"Particle Transformer in torch, {JETS:,} jets of 58 particles, {precision}, cuda",
            lambda scorer=scorer: scorer(**variables),
            "weaver with trimming",
            lambda precision=precision: weavers(precision),
            agree=same_outputs if precision == "float32" else close_outputs,
            clock=time.perf_counter,
            memory=False,
            note="weaver's jets are scaled and padded beforehand",
        )

"""Published ONNX taggers and weaver's Particle Transformer, from jagged variables to scores."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from bench.peers import padded_taggers as peer, particle_net_work as work, weaver_net
from bench.results import NotRun
from bench.timing import compare
from hcol import Scorer

#: The mean number of particles in the small and large jets for which the models were trained.
PUBLISHED = {"hlt_ak4": 25, "scouting_mass": 58}
TRANSFORMER_INPUTS = {
    "pf_features": [f"feature_{index}" for index in range(17)],
    "pf_vectors": ["pf_px", "pf_py", "pf_pz", "pf_energy"],
    "pf_mask": ["pf_mask"],
}


def jet_sizes(count, mean):
    rng = np.random.default_rng(0)
    particles = rng.gamma(7, size=count)
    particles = (particles * mean / particles.mean()).round().clip(1)
    return {"pf": particles, "sv": rng.poisson(0.7, count)}


def same_outputs(ours, theirs):
    scale = abs(theirs).max()
    work.same_scores(ours / scale, theirs / scale)


def beside_onnxruntime(name, path, description, sizes, *, longest, target, padded=None):
    """The peer's input is scaled and padded beforehand. It is fastest on one jet at a time."""
    variables = peer.made_up_variables(description, **sizes)
    inputs = peer.padded_inputs(padded or description, variables, longest)
    # CMS's files allow any length. The transformer's fixes one, which its model does not need.
    scorer = Scorer(path, preprocess=description, outputs="raw", ignores_padding=padded is not None)
    session = peer.onnx_session(path)
    feeds = [{key: own[[jet]] for key, own in inputs.items()} for jet in range(len(sizes["pf"]))]
    jets = f"{len(feeds)} jets" if len(feeds) > 1 else "one jet"
    return compare(
        f"{name}, {jets} of {np.mean(sizes['pf']):.0f} particles",
        lambda: scorer(**variables),
        "onnxruntime padded to the longest allowed" if longest else "onnxruntime unpadded",
        lambda: [session.run(None, feed)[0] for feed in feeds],
        agree=lambda ours, theirs: same_outputs(ours, np.concatenate(theirs)),
        target=target,
    )


def published(folder):
    for name, mean in PUBLISHED.items():
        path = folder / f"{name}.onnx"
        model = f"CMS's {name}", path, peer.description_of(path)
        yield beside_onnxruntime(*model, jet_sizes(200, mean), longest=True, target=2)
        for particles in (17, mean):
            yield beside_onnxruntime(
                *model, {"pf": [particles], "sv": [1]}, longest=False, target=1
            )


def transformers(folder):
    description, sizes = peer.describe(TRANSFORMER_INPUTS, pf=128), jet_sizes(16, 58)
    variables = peer.made_up_variables(description, **sizes)
    inputs = peer.padded_inputs(description, variables)
    network = peer.transformer("ParticleTransformer", 17)
    network.trimmer.warmup_steps = 0
    tensors = [torch.from_numpy(own) for own in inputs.values()]
    scorer = Scorer(network, preprocess=description, outputs="logits", ignores_padding=True)
    yield compare(
        "Particle Transformer in torch, 16 jets of 58 particles",
        lambda: scorer(**variables),
        "weaver with trimming",
        lambda: weaver_net.weaver_scores(network, tensors, batch_size=1),
        agree=same_outputs,
        note="both run the same torch layers on about the same lengths",
    )
    network = peer.transformer("ParticleTransformer", 17, for_inference=True)
    path = peer.export(network, {k: own[:2] for k, own in inputs.items()}, folder / "part.onnx")
    # The export gives NaN for four-vectors of zeros, so the peer's are padded with ones.
    padded = peer.describe(TRANSFORMER_INPUTS, pf=128)
    for info in padded["pf_vectors"]["var_infos"].values():
        info["pad"] = 1
    model = "Particle Transformer in ONNX", path, description
    yield beside_onnxruntime(*model, sizes, longest=True, target=2, padded=padded)
    unpadded = peer.describe(TRANSFORMER_INPUTS, pf=(1, 128))
    yield beside_onnxruntime(*model, {"pf": [58]}, longest=False, target=1, padded=unpadded)


def rows():
    warnings.filterwarnings("ignore", ".* jets were cut")
    if data := os.environ.get("HCOL_TEST_DATA"):
        yield from published(Path(data, "models"))
    else:
        yield NotRun("CMS's taggers", "HCOL_TEST_DATA does not name a folder with their files")
    with tempfile.TemporaryDirectory() as folder:
        yield from transformers(Path(folder))

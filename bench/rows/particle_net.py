"""ParticleNet on one core, beside weaver and onnxruntime."""

import os
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np

from bench.peers import particle_net_work as work, weaver_net
from bench.timing import compare
from hcol import Scorer


def beside_onnxruntime(name, theirs, jets, *, batch_size, target):
    """onnxruntime takes the jets of each length together, with no padding."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = weaver_net.export_weaver(theirs, Path(folder) / "weaver.onnx")
        session = onnxruntime.InferenceSession(path, options)
    names, sizes = [node.name for node in session.get_inputs()], ak.to_numpy(ak.num(jets[0]))
    feeds = []
    for length in np.unique(sizes):
        (rows,) = np.nonzero(sizes == length)
        for part in np.array_split(rows, -(-len(rows) // batch_size)):
            tensors = weaver_net.padded(jets[0][part], jets[1][part], length)
            feeds.append((part, {n: t.numpy() for n, t in zip(names, tensors, strict=True)}))

    def peer():
        scores = np.empty((len(sizes), 10))
        for rows, feed in feeds:
            scores[rows] = session.run(None, feed)[0]
        return scores

    scorer = Scorer(work.ours_like(theirs))
    return compare(
        f"ParticleNet scoring, {name}, {len(sizes):,} jets, cpu",
        lambda: scorer(*jets),
        "onnxruntime unpadded",
        peer,
        agree=work.same_scores,
        target=target,
    )


def rows():
    # Training leaves more zeros for hcol to skip, so untrained weights are its slowest case.
    cases = [("full", "full", None, 48, 1.8), ("Lite", "Lite", None, 800, 2)]
    if data := os.environ.get("HCOL_TEST_DATA"):
        cases.append(("full, published weights", "full", Path(data), 48, 1.8))
    for name, size, data, count, onnx_target in cases:
        theirs, jets = weaver_net.weaver_network(size, for_inference=True), work.typical_jets(count)
        if data:
            weaver_net.load_published(theirs, data)
        # The peers are fastest on batches that stay in the cache.
        batch_size = 1 if size == "full" else 8
        yield work.scoring(name, theirs, jets, batch_size=batch_size, target=4)
        yield beside_onnxruntime(name, theirs, jets, batch_size=batch_size, target=onnx_target)
    yield work.training("full", 16, target=3)
    for batch_size in (32, 128):
        yield work.training("Lite", batch_size, target=3)

"""Rewriting a ParticleNet's graph, and asking onnxruntime for a GPU."""

import pickle

import numpy as np
import pytest

from bench.peers import weaver_net
from bench.peers.padded_taggers import onnx_session
from hcol import Scorer
from hcol.errors import InputError, UnavailableError
from hcol.learn.scoring.edge_conv_graphs import rewrite_edge_convs

CUDA = "CUDAExecutionProvider"
DOUBLING = "g (float[N, 1] x) => (float[N, 1] y) { y = Add(x, x) }"


def same_outputs(model, rewritten):
    tensors = weaver_net.padded(*weaver_net.jets([20, 3, 9]), 20)
    feed = {node.name: own.numpy() for node, own in zip(model.graph.input, tensors, strict=True)}
    theirs, ours = (onnx_session(each.SerializeToString()) for each in (model, rewritten))
    for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.fixture
def exported(weaver, onnx, tmp_path):
    def export(**options):
        network = weaver_net.weaver_network("Lite", trim=False, **options)
        return onnx.load(weaver_net.export_weaver(network, tmp_path / "net.onnx"))

    return export


@pytest.mark.parametrize("for_inference", [True, False])
def test_both_of_weavers_ways_to_gather_are_rewritten(exported, onnx, for_inference):
    model = exported(for_inference=for_inference, conv_params=[(4, (8, 12)), (7, (12,))])
    rewritten = pickle.loads(pickle.dumps(model))
    assert rewrite_edge_convs(rewritten) == 2
    onnx.checker.check_model(rewritten)
    assert "Tile" not in {node.op_type for node in rewritten.graph.node}
    same_outputs(model, rewritten)


@pytest.mark.parametrize("name", ["hlt_ak4", "scouting_mass"])
def test_the_published_graphs_are_rewritten(onnx, data, name):
    assert rewrite_edge_convs(onnx.load(data / f"models/{name}.onnx")) == 3


def test_a_block_that_differs_is_left_alone_and_inner_values_stay(exported, onnx):
    original = exported(for_inference=True)

    def first(model, kind):
        return next(node for node in model.graph.node if node.op_type == kind)

    def difference(model):
        tiled = first(model, "Tile").output[0]
        return next(n for n in model.graph.node if n.op_type == "Sub" and tiled in n.input)

    def give_edges(model):
        name = first(model, "Relu").output[0]
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, [None] * 4))

    for change, blocks in [
        (lambda model: difference(model).input.reverse(), 1),
        (lambda model: setattr(difference(model), "op_type", "Add"), 1),
        (lambda model: setattr(first(model, "Relu"), "op_type", "Tanh"), 1),
        (lambda model: setattr(first(model, "ReduceMean"), "op_type", "ReduceMax"), 1),
        (give_edges, 2),
    ]:
        change(model := pickle.loads(pickle.dumps(original)))
        rewritten = pickle.loads(pickle.dumps(model))
        assert rewrite_edge_convs(rewritten) == blocks
        same_outputs(model, rewritten)


def test_a_graph_for_a_gpu_fails_only_when_called_on_the_cpus_build(graph):
    import onnxruntime

    if CUDA in onnxruntime.get_available_providers():
        pytest.skip("this is onnxruntime-gpu")
    scorer = pickle.loads(pickle.dumps(Scorer(graph(DOUBLING), "cuda", outputs="raw")))
    with pytest.raises(UnavailableError, match=r"pip uninstall onnxruntime .*onnx-cuda12"):
        scorer([[1.0]])
    with pytest.raises(InputError, match="keeps its own types"):
        Scorer(graph(DOUBLING), "cuda", outputs="raw", precision="bf16")


@pytest.mark.parametrize(("precision", "use_tf32"), [("float32", 0), ("tf32", 1)])
def test_tf32_is_off_and_the_cpu_never_stands_in(graph, monkeypatch, precision, use_tf32):
    import onnxruntime

    asked, session = [], onnxruntime.InferenceSession

    def on_the_cpu(model, options, providers, **settings):
        """What onnxruntime-gpu gives where CUDA's libraries do not load."""
        asked.append((*providers, settings))
        return session(model, options, ["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
    with pytest.raises(UnavailableError, match="could not start CUDA"):
        Scorer(graph(DOUBLING), "cuda", outputs="raw", precision=precision)([[1.0]])
    (((provider, options), settings),) = asked
    assert (provider, options["use_tf32"], settings) == (CUDA, use_tf32, {"enable_fallback": False})


@pytest.mark.gpu
def test_a_graph_on_a_gpu_computes_in_float32(graph):
    import onnxruntime

    if CUDA not in onnxruntime.get_available_providers():
        pytest.skip("onnxruntime-gpu is not installed")
    path = graph("g (float[N, 4, 256] a, float[N, 256, 4] b) => (float[N, 16] y) {"
                 "z = MatMul(a, b) y = Flatten(z) }")  # fmt: skip
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(64, *shape)).astype("f4") for shape in ((4, 256), (256, 4)))
    expected = (a.astype("f8") @ b).reshape(64, 16)
    np.testing.assert_allclose(Scorer(path, "cuda", outputs="raw")(a=a, b=b), expected, atol=2e-4)

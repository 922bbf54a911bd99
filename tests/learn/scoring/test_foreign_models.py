"""weaver's weights, other people's modules, and ONNX in both directions."""

import os

import numpy as np
import pytest
import torch

from bench.peers import weaver_net
from bench.peers.weaver_net import jets, padded, weaver_network, weaver_scores
from hcol import ParticleNet, Scorer, export_onnx
from hcol.errors import InputError
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.model_files import save_network

JETS = jets([58, 3, 1, 16, 17, 70])


def test_the_published_model_matches_weaver(weaver, data, device):
    path = data / "models/ParticleNet_kin.pt"
    theirs = weaver_net.load_published(weaver_network("full"), data)
    scores = Scorer(ParticleNet.from_weaver(path), device)(*JETS)
    np.testing.assert_allclose(scores, weaver_scores(theirs, padded(*JETS, 128), 8), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"use_fusion": True, "fc_params": [(20, 0.1), (12, 0.1)]},
        {"use_fts_bn": False, "conv_params": [(4, (8, 12)), (4, (12,))]},
    ],
)
def test_other_layouts_match_weaver(weaver, options, tmp_path):
    theirs = weaver_network("Lite", **options)
    scores = Scorer(weaver_net.converted(theirs, tmp_path))(*JETS)
    np.testing.assert_allclose(scores, weaver_scores(theirs, padded(*JETS, 80), 8), atol=1e-5)


def test_gradients_match_weaver_where_it_has_no_padding(weaver, tmp_path):
    theirs = weaver_network("Lite").train()
    ours = weaver_net.converted(theirs, tmp_path).train()
    points, features, mask = padded(*jets([12] * 4), 12)
    flat = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (points, features))
    ours(*flat, 12 * torch.arange(5)).square().sum().backward()
    theirs(points, features.requires_grad_(), mask).square().sum().backward()
    for mine, reference in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(
            mine.grad.flatten(), reference.grad.flatten(), atol=1e-3, rtol=1e-3
        )


def test_weights_saved_on_a_gpu_under_data_parallel_load(weaver, tmp_path, monkeypatch):
    theirs = weaver_network("Lite")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(theirs.state_dict(prefix="module.mod."), tmp_path / "gpu.pt")
    assert b"cuda:3" in (tmp_path / "gpu.pt").read_bytes()
    scores = Scorer(ParticleNet.from_weaver(tmp_path / "gpu.pt", k=7))(*JETS)
    np.testing.assert_allclose(scores, weaver_scores(theirs, padded(*JETS, 80), 8), atol=1e-5)


def test_other_files_are_refused_and_run_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "code.pt")
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:500])
    (tmp_path / "text.pt").write_text("hello")
    (tmp_path / "empty.pt").touch()
    for name in ("code.pt", "other.pt", "cut.pt", "text.pt", "empty.pt", "absent.pt"):
        with pytest.raises(InputError, match=name):
            ParticleNet.from_weaver(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_padded_module_and_its_onnx_files_score_jagged_events(weaver, onnx, tmp_path):
    theirs = weaver_network("Lite", for_inference=True)
    expected = Scorer(weaver_net.converted(theirs, tmp_path))(*JETS)
    any_length = weaver_net.export_weaver(theirs, tmp_path / "any.onnx")
    fixed = weaver_net.export_weaver(theirs, tmp_path / "fixed.onnx", length=70)
    for model in (theirs, any_length, fixed):
        scores = Scorer(model, outputs="probabilities")(*JETS)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    with pytest.raises(InputError, match="at most 70 particles"):
        Scorer(fixed, outputs="probabilities")(*jets([71]))


def test_a_dense_network_gives_the_same_scores_from_onnx(onnx, tmp_path):
    save_network(RoutedNetwork(3, 0, [[1], [1, 2]], [8]), tmp_path / "dense.safetensors")
    export_onnx(tmp_path / "dense.safetensors", tmp_path / "dense.onnx")
    ours, exported = Scorer(tmp_path / "dense.safetensors"), Scorer(tmp_path / "dense.onnx")
    features = np.random.default_rng(0).normal(1, 2, size=(50, 3))
    features[4, 1] = np.nan
    for rows in (features, features[:1], features[:0]):
        np.testing.assert_allclose(exported(rows), ours(rows), atol=1e-6)
    with pytest.raises(InputError, match="takes inputs of shapes"):
        exported(features[:, :2])


def test_a_graph_with_a_fixed_batch_labels_first_and_weights_beside_it(onnx, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        classify (double[4, 2] x) => (int64[4, 1] label, double[4, 2] z) {
            z = MatMul(x, w)
            label = ArgMax<axis=1>(z)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2), "w"))
    path = tmp_path / "graph.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    features = np.arange(12.0).reshape(6, 2) ** 0.5
    with pytest.raises(InputError, match="say what this model gives"):
        Scorer(path)
    scorer = Scorer(path, outputs="logits")
    np.testing.assert_allclose(scorer(features), torch.tensor(features).softmax(1), atol=1e-6)
    (tmp_path / "weights").write_bytes(bytes(32))
    assert Scorer(path, outputs="logits").fingerprint() != scorer.fingerprint()


def test_a_published_mass_regression_gives_what_onnxruntime_gives(onnx, data):
    import onnxruntime

    path, rng = data / "models/scouting_mass.onnx", np.random.default_rng(0)
    points, features = (rng.normal(0, 0.3, (3, n, 32)).astype("f4") for n in (2, 21))
    feed = {"pf_points": points, "pf_features": features, "pf_mask": np.ones((3, 1, 32), "f4")}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    found = Scorer(path, outputs="raw")(list(points.swapaxes(1, 2)), list(features.swapaxes(1, 2)))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_weavers_single_output_is_not_taken_for_a_logit(weaver, tmp_path):
    state = weaver_network("Lite").state_dict()
    state |= {name: state[name][:1] for name in list(state)[-2:]}
    torch.save(state, tmp_path / "mass.pt")
    network = ParticleNet.from_weaver(tmp_path / "mass.pt", k=7)
    with pytest.raises(InputError, match="say what this model gives"):
        Scorer(network)
    assert Scorer(network, outputs="raw")(*JETS).shape == (len(JETS[0]), 1)


@pytest.mark.parametrize("content", [b"", b"not a graph"])
def test_a_broken_onnx_file_is_named(onnx, tmp_path, content):
    (tmp_path / "broken.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"broken\.onnx"):
        Scorer(tmp_path / "broken.onnx", outputs="raw")([[1.0]])

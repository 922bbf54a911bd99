"""Models with inputs of their own: several collections, masks, layouts and outputs."""

import pickle
import subprocess
import sys
from collections import namedtuple
from functools import partial

import awkward as ak
import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from hcol import ParticleNet, Scorer
from hcol.errors import InputError, UnavailableError

raw = partial(Scorer, outputs="raw")
PARTICLES, VERTICES = [5, 1, 40, 33, 0, 70, 5, 0, 18], [0, 2, 1, 0, 1, 7, 0, 0, 3]


def jagged(sizes, channels, seed=0):
    values = np.random.default_rng(seed).normal(size=(sum(sizes), channels))
    return ak.unflatten(values.astype(np.float32), np.array(sizes, np.int64))


class Tagger(nn.Module):
    """Sums over particles and over vertices, and notes the shapes that it is given."""

    shapes = None

    def __init__(self, by_length=False):
        super().__init__()
        torch.manual_seed(0)
        self.pf, self.sv, self.head = nn.Conv1d(3, 64, 1), nn.Conv1d(2, 64, 1), nn.Linear(65, 4)
        self.by_length = by_length

    def forward(self, pf_x, pf_mask, sv_x, sv_mask, jet):
        if Tagger.shapes is not None:
            Tagger.shapes.append((len(pf_x), pf_x.shape[2], sv_x.shape[2]))
        sums = (self.pf(pf_x).tanh() * pf_mask).sum(2) + (self.sv(sv_x).tanh() * sv_mask).sum(2)
        return self.head(torch.cat([sums / (pf_x.shape[2] if self.by_length else 10), jet], dim=1))


def tagger_inputs(particles=PARTICLES, vertices=VERTICES):
    jet = np.linspace(0, 1, len(particles))[:, None]
    return {"pf_x": jagged(particles, 3), "sv_x": jagged(vertices, 2, seed=1), "jet": jet}


def by_hand(model, inputs):
    """Each jet in float64 NumPy, with no padding."""
    weights = {name: value.double().numpy() for name, value in model.state_dict().items()}

    def layer(name, x):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    rows = []
    for pf, sv, jet in zip(*(inputs[name] for name in ("pf_x", "sv_x", "jet")), strict=True):
        pf, sv = ak.to_numpy(pf), ak.to_numpy(sv)
        sums = np.tanh(layer("pf", pf)).sum(0) + np.tanh(layer("sv", sv)).sum(0)
        sums /= max(len(pf), 1) if model.by_length else 10
        rows.append(layer("head", np.append(sums, jet)) + (0 if len(pf) + len(sv) else np.nan))
    return np.array(rows)


@pytest.mark.parametrize("budget", [1, 300_000, None])
@pytest.mark.parametrize("by_length", [False, True])
def test_each_jet_scores_as_it_would_alone(device, budget, by_length):
    model, inputs = Tagger(by_length), tagger_inputs()
    scorer, expected = raw(model, device, memory_budget=budget), by_hand(model, inputs)
    np.testing.assert_allclose(scorer(**inputs), expected, atol=1e-5)
    for jet in range(len(expected)):
        alone = scorer(**{name: array[jet : jet + 1] for name, array in inputs.items()})
        np.testing.assert_allclose(alone, expected[jet : jet + 1], atol=1e-5)
    assert scorer(**{name: array[:0] for name, array in inputs.items()}).shape == (0, 4)


class FeelsPadding(Tagger):
    """Each way of pooling shows the padding only in some jets."""

    def __init__(self, pooling):
        super().__init__()
        self.pooling = pooling

    def forward(self, pf_x, pf_mask, sv_x, sv_mask):
        pf, sv = self.pf(pf_x) * pf_mask, self.sv(sv_x) * sv_mask
        return {
            "mean of vertices": lambda: pf.sum(2) + sv.mean(2),
            "largest": lambda: pf.amax(2) + sv.sum(2),
            "by length, in large jets": lambda: (
                pf.sum(2) + sv.sum(2) + pf[..., 45:].sum(2) / pf.shape[2]
            ),
        }[self.pooling]()


def pooled_alone(model, pf, sv):
    def fed(jet):
        x = torch.zeros(1, jet.shape[1], max(len(jet), 1))
        x[0, :, : len(jet)] = torch.tensor(jet.T)
        return x, (torch.arange(x.shape[2]) < len(jet))[None, None]

    with torch.no_grad():
        jets = zip(pf, sv, strict=True)
        return np.vstack([model(*fed(p.to_numpy()), *fed(v.to_numpy())) for p, v in jets])


@pytest.mark.parametrize("pooling", ["mean of vertices", "largest", "by length, in large jets"])
def test_padding_is_never_changed_on_a_guess(pooling):
    model = FeelsPadding(pooling)
    pf, sv = jagged([60, 55, 41, 40, 2, 1, 3], 3), jagged([0, 1, 4, 1, 1, 1, 2], 2)
    expected = pooled_alone(model, pf, sv)
    np.testing.assert_allclose(raw(model)(pf_x=pf, sv_x=sv), expected, atol=2e-5)
    if "large jets" not in pooling:
        mistaken = raw(model, ignores_padding=True)
        assert mistaken.fingerprint() != raw(model).fingerprint()
        with pytest.warns(UserWarning, match="not true of this model"):
            found = np.vstack([mistaken(pf_x=pf[at], sv_x=sv[at]) for at in ([0], slice(1, None))])
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_model_that_looks_for_neighbours_gets_room_for_them():
    class Leading(nn.Module):
        def forward(self, x, mask):
            return x.masked_fill(mask == 0, 0).topk(8).values[:, 0] / x.shape[2]

    x = abs(jagged([1, 7, 9, 50], 1))
    expected = ak.fill_none(ak.pad_none(-ak.sort(-x[..., 0]), 8, clip=True), 0).to_numpy()
    for mask in ({}, {"mask": x[..., 0] >= 0}):
        found = raw(Leading())(x=x, **mask)
        np.testing.assert_allclose(found, expected / [[8], [8], [9], [50]], rtol=1e-6)


def test_many_jets_share_few_chunks_with_little_padding(device, monkeypatch):
    rng = np.random.default_rng(0)
    sizes = rng.integers(32, 150, 3000), rng.integers(0, 5, 3000)
    model, inputs = Tagger(), tagger_inputs(*sizes)
    scorer = raw(model, device, ignores_padding=True, memory_budget=400 << 20)
    scores = scorer(**inputs)
    monkeypatch.setattr(Tagger, "shapes", [])
    np.testing.assert_array_equal(scorer(**inputs), scores)
    assert len(Tagger.shapes) < 20
    assert sum(jets * particles for jets, particles, _ in Tagger.shapes) < 1.15 * sizes[0].sum()
    some = {name: array[::50] for name, array in inputs.items()}
    np.testing.assert_allclose(scores[::50], by_hand(model, some), atol=2e-5)


@pytest.mark.gpu
def test_float32_on_a_gpu_is_not_tf32_and_the_faster_precisions_are_close():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(256, 256, 1), nn.Flatten(), nn.Linear(2048, 64))
    x = np.random.default_rng(0).normal(size=(512, 256, 8)).astype(np.float32)
    scorers = [raw(model, "cuda", precision=each) for each in ("float32", "tf32", "bf16")]
    with torch.no_grad():
        expected = model.double()(torch.from_numpy(x).double()).numpy()
    errors = [abs(scorer(input=x) - expected).max() for scorer in scorers]
    assert errors[0] < 2e-5 and errors[1] < 5e-3 and 1e-4 < errors[2] < 5e-2, errors
    assert len({scorer.fingerprint() for scorer in scorers}) == 3


@pytest.mark.card
def test_a_module_needs_no_cuda_library_but_torch(device):
    script = f"""
import sys
sys.modules.update(cupy=None, numba_cuda=None)
import hcol, torch
scorer = hcol.Scorer(torch.nn.Conv1d(2, 1, 1), {device!r}, outputs="raw")
assert scorer(input=[[[1.0, 2.0]]]).shape == (1, 1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_scorer_for_a_gpu_is_made_and_pickled_without_one():
    model, inputs = Tagger(), tagger_inputs()
    scorer = pickle.loads(pickle.dumps(raw(model, "cuda")))
    assert scorer.fingerprint() == raw(model).fingerprint()
    if not torch.cuda.is_available():
        with pytest.raises(UnavailableError, match="CUDA"):
            scorer(**inputs)


@pytest.mark.gpu
def test_a_scorer_that_has_used_the_gpu_pickles_nothing_of_it():
    model, inputs = Tagger(), tagger_inputs()
    scorer = raw(model, "cuda")
    scorer(**inputs)
    message = pickle.dumps(scorer)
    assert b"cuda:0" not in message
    np.testing.assert_allclose(pickle.loads(message)(**inputs), by_hand(model, inputs), atol=1e-5)


def test_jets_within_events_keep_their_events():
    model, inputs, counts = Tagger(), tagger_inputs(), [2, 0, 4, 3]
    scores = raw(model)(**{name: ak.unflatten(array, counts) for name, array in inputs.items()})
    assert ak.num(scores).tolist() == counts
    np.testing.assert_allclose(ak.flatten(scores).to_numpy(), by_hand(model, inputs), atol=1e-5)

    clouds, points = Scorer(ParticleNet.lite(3, 2)), jagged(PARTICLES, 2)
    nested = clouds(ak.unflatten(points, counts), ak.unflatten(inputs["pf_x"], counts))
    np.testing.assert_array_equal(ak.flatten(nested).to_numpy(), clouds(points, inputs["pf_x"]))
    dense, rows = raw(nn.Linear(1, 2)), inputs["jet"]
    np.testing.assert_array_equal(ak.flatten(dense(ak.unflatten(rows, counts))), dense(rows))


def test_missing_and_non_finite_values_spoil_only_their_jets():
    model, inputs = Tagger(), tagger_inputs()
    expected, listed = by_hand(model, inputs), ak.to_list(inputs)
    listed["pf_x"][0], listed["pf_x"][2][7], listed["sv_x"][1][1][0] = None, None, np.inf
    listed["jet"] = inputs["jet"] + np.where(np.arange(9) == 5, np.nan, 0)[:, None]
    expected[[0, 1, 2, 5]] = np.nan
    np.testing.assert_allclose(raw(model)(**listed), expected, atol=1e-5)


def test_columns_are_stacked_from_tuples_and_torchscript_has_names():
    class Sum(nn.Module):
        def forward(self, x, mask):
            return (x * mask).sum(2)

    x = jagged([3, 1, 50], 2)
    for model in (Sum(), torch.jit.trace(Sum(), (torch.ones(1, 2, 3), torch.ones(1, 1, 3)))):
        found = raw(model)(x=ak.zip((x[..., 1], x[..., 0])))
        np.testing.assert_allclose(found, ak.sum(x, axis=1).to_numpy()[:, ::-1], atol=1e-5)


def test_a_model_without_a_mask_gets_no_padding_and_integers_stay_integers(device):
    class Embedded(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 2)

        def forward(self, kind, x):
            return (self.table(kind) * x).mean(dim=1).squeeze()

    model, x = Embedded(), jagged([3, 1, 3, 6], 2)
    kind, table = ak.local_index(x, axis=1) % 5, model.table.weight.detach().numpy()
    expected = [
        (table[k.to_numpy()] * own.to_numpy()).mean(0) for k, own in zip(kind, x, strict=True)
    ]
    found = raw(model, device, particle_axis=1)(kind=kind, x=x)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_transformers_padding_mask_can_be_given_or_made():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

        def forward(self, x, mask=None, padding_mask=None):
            ignored = mask == 0 if padding_mask is None else padding_mask
            return self.layer(x, src_key_padding_mask=ignored)[:, 0]

    model, x = Encoder().eval(), jagged([3, 1, 40, 41], 4)
    expected = [model.layer(torch.tensor(own.to_numpy()))[0].detach().numpy() for own in x]
    scorer = raw(model, particle_axis=1)
    np.testing.assert_allclose(scorer(x=x), expected, atol=1e-5)
    given = scorer(x=x, padding_mask=ak.zeros_like(x[..., 0], dtype=bool))
    np.testing.assert_allclose(given, expected, atol=1e-5)


def test_several_outputs(device):
    class Both(nn.Module):
        def __init__(self, pack):
            super().__init__()
            self.pack = pack

        def forward(self, x):
            return self.pack(x[:, :2], x.sum(dim=1))

    x = np.random.default_rng(0).normal(size=(7, 3))
    x[3, 0] = np.nan
    classes, total = softmax(x[:, :2], axis=1), x.sum(axis=1, keepdims=True)
    for pack, keys in [
        (lambda *both: both, (0, 1)),
        (lambda tag, mass: {"tag": tag, "mass": mass}, ("tag", "mass")),
        (namedtuple("Result", "tag mass"), ("tag", 1)),
    ]:
        found = Scorer(Both(pack), device, outputs={keys[1]: "raw", keys[0]: "logits"})(x)
        np.testing.assert_allclose(found[keys[0]], classes, atol=1e-6)
        np.testing.assert_allclose(found[keys[1]], total, atol=1e-6)
        side_by_side = np.hstack([x[:, :2] + 0 * total, total])
        np.testing.assert_allclose(raw(Both(pack), device)(x), side_by_side, atol=1e-6)
    with pytest.raises(InputError, match=r"outputs=\{'tag': 'logits', 'mass': 'raw'\}"):
        Scorer(Both(pack), device, outputs="logits")(x)
    with pytest.raises(InputError, match="no output 'pt'"):
        Scorer(Both(pack), device, outputs={"pt": "raw"})(x)


def test_a_graph_shows_where_its_particles_go_and_has_several_outputs(graph):
    path = graph("""
        g (float[N, 2] jet, float[N, 6, 3] tracks, float[N, 2, n] sv, bool[N, n] sv_mask)
            => (int64[N, 1] label, float[N, 3] track_sum, float[N, 1] vertices, float[N, 2] z) {
            one = Constant<value = int64[1] {1}>()
            two = Constant<value = int64[1] {2}>()
            label = ArgMax<axis = 1>(jet)
            track_sum = ReduceSum<keepdims = 0>(tracks, one)
            ones = Cast<to = 1>(sv_mask)
            vertices = ReduceSum(ones, one)
            z = ReduceSum<keepdims = 0>(sv, two)
        }""")
    inputs = {
        "jet": np.eye(2)[[1, 0, 1]],
        "tracks": jagged([6, 1, 2], 3),
        "sv": jagged([0, 3, 1], 2),
    }
    sums = [ak.sum(inputs[name], axis=1).to_numpy() for name in ("tracks", "sv")]
    expected = np.hstack([sums[0], [[0], [3], [1]], sums[1]])
    np.testing.assert_allclose(raw(path)(**inputs), expected, atol=1e-6)
    found = Scorer(path, outputs={"z": "logits", "label": "raw"})(**inputs)
    np.testing.assert_allclose(found["z"], softmax(sums[1], axis=1), atol=1e-6)
    assert found["label"].tolist() == [[1], [0], [1]]
    alone = raw(path)(jet=[[0, 1]], tracks=inputs["tracks"][:1], sv=[[]])
    np.testing.assert_allclose(alone, expected[:1], atol=1e-6)
    with pytest.raises(InputError, match="tracks takes at most 6 particles and an event has 7"):
        raw(path)(**inputs | {"tracks": jagged([7, 1, 2], 3)})
    with pytest.raises(InputError, match="takes inputs of shapes"):
        raw(path)(**inputs | {"sv": jagged([0, 3, 1], 4)})
    with pytest.raises(InputError, match="its inputs are jet, tracks, sv, sv_mask"):
        raw(path)(inputs["jet"])


def test_a_square_input_needs_its_axis_said(graph):
    path = graph("""
        g (float[1, 2, 2] x) => (float[1, 4] y) { y = Flatten(x) }""")
    x = [[[1.0, 2.0]], [[1.0, 2.0], [3.0, 4.0]]]
    with pytest.raises(InputError, match="particle_axis=1 or particle_axis=2"):
        raw(path)(x=x)
    assert raw(path, particle_axis=1)(x=x).tolist() == [[1, 2, 0, 0], [1, 2, 3, 4]]
    assert raw(path, particle_axis=2)(x=x).tolist() == [[1, 0, 2, 0], [1, 3, 2, 4]]


def test_points_and_features_may_still_be_given_by_name():
    class Padded(nn.Module):
        def forward(self, a, b, real):
            return (b * real).sum(2)

    points, features = jagged([3, 40], 2), jagged([3, 40], 3)
    for scorer in (Scorer(ParticleNet.lite(3, 2)), raw(Padded())):
        expected = scorer(points, features)
        np.testing.assert_array_equal(scorer(points=points, features=features), expected)
        np.testing.assert_array_equal(scorer(points, features=features), expected)


def test_mistakes_are_named():
    class EachParticle(nn.Module):
        def forward(self, x):
            return x[:, 0]

    scorer, inputs = raw(Tagger()), tagger_inputs()
    pf = inputs["pf_x"]
    for change, message in [
        ({"pf_y": pf}, "no input pf_y: its inputs are pf_x, pf_mask"),
        ({"pf_x": pf[:4]}, "sv_x has 9 events, and pf_x has 4"),
        ({"pf_x": ak.zip({"pt": pf[..., 0]})}, "not records"),
        ({"pf_x": ["text"] * 9}, "pf_x must be an array of numbers"),
        ({"pf_x": pf[..., :2]}, "failed on inputs of shapes"),
        ({"pf_mask": ak.ones_like(pf[:, 1:, 0])}, "the same particles in every event"),
        ({"pf_mask": np.ones((9, 1, 70))}, "leave out pf_mask"),
        ({"pf_x": ak.unflatten(pf, [4, 5])}, "same jets in every event"),
        ({"pf_x": jagged([20_001] + [1] * 8, 3)}, "limit is 20,000"),
    ]:
        with pytest.raises(InputError, match=message):
            scorer(**inputs | change)
    for mistake, message in [
        (lambda: scorer(pf_x=pf), "also needs sv_x, sv_mask, jet"),
        (lambda: scorer(), "call the scorer with"),
        (lambda: scorer(pf, jet=inputs["jet"]), "call the scorer with"),
        (lambda: raw(EachParticle())(x=pf), "outputs for each particle"),
        (lambda: raw(Tagger(), "gpu"), "unknown device"),
        (lambda: raw(Tagger(), precision="half"), "unknown precision"),
        (lambda: raw(Tagger(), particle_axis=0), "particle_axis"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()

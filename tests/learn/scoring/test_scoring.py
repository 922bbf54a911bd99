import pickle
from functools import partial

import awkward as ak
import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from torch import nn

from hcol import HcolError, ParticleNet, Scorer
from hcol.columns.particles.model import MAX_PARTICLES
from hcol.errors import InputError, UnavailableError
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.model_files import save_network
from hcol.learn.scoring import scorer as scoring
from tests.kernels.simulated_gpu import DeviceArray

FEATURES = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
of_logits = partial(Scorer, outputs="logits")


def linear(n_outputs):
    torch.manual_seed(0)
    layer = nn.Linear(3, n_outputs)
    return layer, FEATURES @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


class Watched(nn.Linear):
    """Records its chunks, and runs out of memory beyond `limit` events."""

    sizes, limit, error = None, np.inf, None

    def forward(self, features):
        if len(features) > Watched.limit:
            raise Watched.error
        Watched.sizes.append(len(features))
        return super().forward(features)


@pytest.fixture
def watched(monkeypatch):
    monkeypatch.setattr(Watched, "sizes", [])
    return Watched(3, 2)


@pytest.fixture
def model_file(tmp_path):
    save_network(RoutedNetwork(3, 0, [[1], [1, 2]], [8]), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_logits_go_through_softmax_in_any_chunks(device):
    layer, logits = linear(4)
    for budget in (1, 1000, None):
        scores = of_logits(layer, device, memory_budget=budget)(FEATURES)
        np.testing.assert_allclose(scores, softmax(logits, axis=1), atol=1e-6)


def test_one_logit_gives_two_classes():
    layer, logits = linear(1)
    expected = np.column_stack([expit(-logits), expit(logits)])
    np.testing.assert_allclose(of_logits(layer)(FEATURES), expected, atol=1e-6)


@pytest.mark.parametrize(("n_outputs", "last"), [(1, nn.Sigmoid()), (3, nn.Softmax(1))])
def test_probabilities_are_not_squashed_twice(n_outputs, last):
    layer, _ = linear(n_outputs)
    scores = Scorer(nn.Sequential(layer, last), outputs="probabilities")(FEATURES)
    np.testing.assert_allclose(scores, of_logits(layer)(FEATURES), atol=1e-6)
    with pytest.raises(InputError, match="outputs='logits' or 'raw'"):
        Scorer(layer, outputs="probabilities")(FEATURES)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_raw_outputs_come_back_as_they_are(n_outputs):
    layer, values = linear(n_outputs)
    scorer = Scorer(layer, outputs="raw", memory_budget=1000)
    np.testing.assert_allclose(scorer(FEATURES), values, atol=1e-6)
    assert scorer(FEATURES[:0]).shape == (0, n_outputs)
    assert np.isnan(scorer([[1, np.nan, 3]])).tolist() == [[True] * n_outputs]


def test_only_hcols_own_networks_need_no_outputs():
    class Regression(ParticleNet):
        pass

    layer, _ = linear(3)
    for foreign in (layer, nn.Sequential(layer, nn.Softmax(1)), Regression.lite(3, 1)):
        with pytest.raises(InputError, match=r"outputs='logits'.*'probabilities'.*'raw'"):
            Scorer(foreign)
    with pytest.raises(InputError, match="not 'scores'"):
        Scorer(layer, outputs="scores")
    ours, jet = ParticleNet.lite(3, 2), ([[[0.0, 0.1]]], [[[1.0, 2.0, 3.0]]])
    raw = Scorer(ours, outputs="raw")(*jet)
    np.testing.assert_allclose(Scorer(ours)(*jet), softmax(raw, axis=1))


def test_the_fingerprint_covers_all_that_decides_the_scores(model_file):
    def tempered(temperature=1.0, shift=0.0, squash=torch.tanh, squared=False):
        class Tempered(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.temperature, self.squash = linear(2)[0], temperature, squash
                self.register_buffer("shift", torch.tensor(shift), persistent=False)

            def forward(self, x):
                return self.squash(self.layer(x + self.shift)) / self.temperature

        if squared:
            Tempered.forward = lambda self, x: self.layer(x) ** 2
        return Tempered()

    changes = [{}, {"temperature": 2.0}, {"shift": 1.0}, {"squash": torch.relu}, {"squared": True}]
    scorers = [of_logits(tempered(**change)) for change in changes]
    scorers += [Scorer(tempered(), outputs=kind) for kind in ("raw", "probabilities")]
    scorers += [Scorer(model_file), Scorer(model_file, outputs="raw")]
    assert len({scorer.fingerprint() for scorer in scorers}) == len(scorers)
    assert of_logits(tempered()).fingerprint() == scorers[0].fingerprint()
    assert of_logits(model_file).fingerprint() == Scorer(model_file).fingerprint()


def test_the_callers_module_is_left_alone_and_dropout_is_off():
    network = nn.Sequential(nn.Dropout(0.5), linear(2)[0]).double()
    np.testing.assert_allclose(of_logits(network)(FEATURES), of_logits(network[1])(FEATURES))
    assert network.training


def test_bad_rows_are_flagged_and_spare_the_rest():
    scorer = of_logits(linear(2)[0])
    rows = ak.Array([[1, 2, 3], [np.nan, 2, 3], [1, -np.inf, 3], [1, None, 3], [1e300, 2, 3]])
    scores = scorer(rows)
    assert np.isnan(scores[1:]).all()
    np.testing.assert_allclose(scores[:1], scorer([[1, 2, 3]]))
    assert scorer(rows[1:]).shape == (4, 2)
    assert scorer(FEATURES[:0]).shape == (0, 2)


def test_chunks_follow_the_budget(watched):
    Scorer(watched, memory_budget=2000, outputs="logits")(FEATURES)
    assert sum(watched.sizes) == len(FEATURES)
    assert 1 < max(watched.sizes) <= 2000 // FEATURES[0].nbytes
    assert len(watched.sizes) > 1


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), MemoryError(), RuntimeError("DefaultCPUAllocator: can't")]
)
def test_out_of_memory_halves_the_chunk(watched, monkeypatch, error, device):
    scorer = Scorer(watched, device, outputs="logits")
    expected = scorer(FEATURES)
    watched.sizes.clear()
    monkeypatch.setattr(Watched, "error", error)
    monkeypatch.setattr(Watched, "limit", 30)
    np.testing.assert_allclose(scorer(FEATURES), expected, atol=1e-6)
    assert watched.sizes == [25] * 8
    monkeypatch.setattr(Watched, "limit", 0)
    with pytest.raises(HcolError, match="one event alone"):
        scorer(FEATURES)


def test_a_missing_library_is_not_blamed_on_the_inputs(watched, monkeypatch):
    monkeypatch.setattr(Watched, "error", UnavailableError("numba_cuda is not installed"))
    monkeypatch.setattr(Watched, "limit", 0)
    with pytest.raises(UnavailableError):
        of_logits(watched)(FEATURES)


def test_features_may_be_an_array_on_a_gpu():
    scorer = of_logits(linear(2)[0])
    np.testing.assert_array_equal(scorer(DeviceArray(FEATURES)), scorer(FEATURES))


def test_a_file_is_loaded_once_however_often_its_scorer_travels(model_file, monkeypatch):
    loads, load = [], scoring.load_network
    monkeypatch.setattr(scoring, "load_network", lambda path: loads.append(path) or load(path))
    scorer = Scorer(model_file)
    expected, message = scorer(FEATURES), pickle.dumps(scorer)
    for _ in range(5):
        np.testing.assert_array_equal(pickle.loads(message)(FEATURES), expected)
    assert len(loads) == 1
    assert b"torch" not in message


def test_a_changed_file_is_refused_and_has_a_new_fingerprint(model_file):
    scorer = Scorer(model_file)
    assert scorer.fingerprint() == Scorer(str(model_file)).fingerprint()
    save_network(RoutedNetwork(3, 0, [[1], [1, 2]], [8]), model_file)
    assert scorer.fingerprint() != Scorer(model_file).fingerprint()
    with pytest.raises(InputError, match="has changed"):
        scorer(FEATURES)


def test_a_modules_fingerprint_follows_its_weights():
    assert of_logits(linear(2)[0]).fingerprint() == of_logits(linear(2)[0]).fingerprint()
    assert of_logits(linear(2)[0]).fingerprint() != of_logits(nn.Linear(3, 2)).fingerprint()


def test_mistakes_are_named(model_file, tmp_path):
    dense, clouds = Scorer(model_file), Scorer(ParticleNet.lite(3, 2))
    points, features = [[[0, 0], [1, 1]]], [[[1, 2, 3], [4, 5, 6]]]
    crowd = np.zeros((1, MAX_PARTICLES + 1, 3))
    for mistake, message in [
        (lambda: Scorer(tmp_path / "absent.safetensors"), "absent.safetensors"),
        (lambda: Scorer(tmp_path / "model.pt"), "from_weaver"),
        (lambda: Scorer(model_file, memory_budget=0), "memory_budget"),
        (lambda: of_logits(linear(2)[0])(FEATURES[:, :2]), r"\(200, 2\)"),
        (lambda: dense(FEATURES[:, :1]), "3 features"),
        (lambda: dense(FEATURES[0]), "events x features"),
        (lambda: clouds(FEATURES), r"\(points, features\)"),
        (lambda: clouds(points, points), "3 features, not 2"),
        (lambda: clouds(points, [features[0][:1]]), "same particles"),
        (lambda: clouds(points, [[[1, 2, 3], [4]]]), "equally many"),
        (lambda: clouds(points, [[{"pt": 1}, {"pt": 2}]]), "not records"),
        (lambda: clouds(points, features, [[1.0]]), "0 event_features, not 1"),
        (lambda: clouds(crowd, crowd), "limit"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()

import copy

import awkward as ak
import numpy as np
import pytest
import torch

from bench.peers.weaver_net import jets
from hcol import ParticleNet, Scorer
from hcol.errors import InputError
from hcol.learn.inputs import Clouds
from hcol.learn.model_files import load_network, save_network

SIZES = [3, 40, 1, 8, 17, 7, 25]


def tensors(sizes, device="cpu"):
    return [torch.tensor(array, device=device) for array in Clouds.of(*jets(sizes)).arrays()]


def seeded(**options):
    """With norms that are far from their first values, some of them with negative weights."""
    torch.manual_seed(0)
    network = ParticleNet.lite(7, 4, dropout=0.0, **options)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.weight.data.normal_(1, 1)
            module.bias.data.normal_(-0.3, 0.5)
    return network


def step(network, inputs):
    logits = network(*inputs)
    logits.square().sum().backward()
    results = logits, *(weight.grad for weight in network.parameters()), *network.buffers()
    return [result.detach().cpu().double() for result in results]


def assert_alike(results, references):
    for result, reference in zip(results, references, strict=True):
        assert (result - reference).abs().max() <= 2e-4 * reference.abs().max() + 2e-5


@pytest.mark.parametrize("options", [{}, {"k": 5, "blocks": [[16] * 3, [48] * 3, [48] * 3]}])
def test_a_training_step_matches_plain_torch_in_float64(options, device):
    network = seeded(**options)
    assert all(block.is_fused() for block in network.blocks)
    plain = copy.deepcopy(network).double()
    for sizes in (SIZES, [2, 5]):
        points, features, offsets, _ = tensors(sizes)
        expected = step(plain, [points.double(), features.double(), offsets])
        assert_alike(step(network.to(device), tensors(sizes, device)), expected)


def test_two_passes_before_one_backward_keep_their_own_memory():
    together, apart = seeded(), seeded()
    batches = tensors(SIZES), tensors([9, 4])
    step(together, batches[0])
    together.zero_grad()
    sum(together(*batch).square().sum() for batch in batches).backward()
    for batch in batches:
        step(apart, batch)
    assert_alike(*([weight.grad for weight in net.parameters()] for net in (together, apart)))


def test_a_second_backward_pass_is_refused_rather_than_wrong():
    loss = seeded()(*tensors(SIZES)).sum()
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_threads_share_the_work_and_agree(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = step(seeded(), tensors(SIZES))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr("hcol.learn.particle_net.edge_conv._PARTICLES_PER_THREAD", 10)
    assert_alike(step(seeded(), tensors(SIZES)), expected)


def test_a_trained_network_has_gradients_for_its_inputs():
    network, inputs = seeded().eval(), tensors(SIZES)
    logits = network(inputs[0], inputs[1].requires_grad_(), inputs[2])
    (gradient,) = torch.autograd.grad(logits[1, 0], inputs[1])
    assert gradient[3:43].any() and not gradient[43:].any()
    with torch.no_grad():
        assert_alike([network(*inputs)], [logits])


def test_an_event_scores_the_same_alone_and_in_any_batch(device):
    scorer = Scorer(seeded(), device)
    points, features = jets([3, 40, 0, 8, 17, 0])
    scores = scorer(points, features)
    assert np.isnan(scores[[2, 5]]).all()
    np.testing.assert_allclose(scores[[0, 1, 3, 4]].sum(axis=1), 1)
    for events in ([0], [2], [4, 2, 0, 0, 1], slice(1, None), np.arange(6) % 2 == 0, slice(0)):
        np.testing.assert_allclose(
            scorer(points[events], features[events]), scores[events], atol=1e-6
        )
    one_by_one = Scorer(seeded(), device, memory_budget=1)(points, features)
    np.testing.assert_allclose(one_by_one, scores, atol=1e-6)
    np.testing.assert_allclose(scorer(points[:, ::-1], features[:, ::-1]), scores, atol=1e-6)


def test_lists_and_missing_events_work_and_a_bad_particle_flags_only_its_event():
    scorer = Scorer(seeded())
    points, features = jets([3, 9, 4])
    expected = scorer(points, features)
    expected[1] = np.nan
    arrays = [np.array(event) for event in features.tolist()]
    arrays[1][0, 2] = np.inf
    np.testing.assert_allclose(scorer(points.tolist(), arrays), expected, atol=1e-6)
    masked = (ak.mask(array, [True, False, True]) for array in (points, features))
    np.testing.assert_allclose(scorer(*masked), expected, atol=1e-6)


def test_lists_of_arrays_and_views_of_arrays_are_flattened_alike():
    _, features = jets([4, 0, 9, 1, 2])
    for view in (features, features[1:4], features[[3, 0, 0]], features[:, 1:], features[:, :, 1:]):
        events = [np.array(event) for event in view.tolist()]
        for given in (view, events, [torch.tensor(event) for event in events]):
            clouds = Clouds.of(given, given)
            assert clouds.sizes.tolist() == [len(event) for event in events]
            assert clouds.features.tolist() == ak.flatten(view).tolist()


def test_the_module_itself_refuses_an_event_past_the_particle_limit():
    with pytest.raises(InputError, match="the limit is 20,000"):
        seeded()(torch.zeros(20_002, 2), torch.zeros(20_002, 7), torch.tensor([0, 1, 20_002]))


def test_saving_leaves_a_users_json_of_the_same_name(tmp_path):
    (tmp_path / "tagger.json").write_text("[1]")
    with pytest.raises(InputError, match=r"tagger\.json is not hcol's"):
        save_network(ParticleNet.lite(2, 2), tmp_path / "tagger.safetensors")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[1]"]


def test_a_model_file_names_only_hcols_networks(tmp_path):
    path, description = tmp_path / "net.safetensors", tmp_path / "net.json"
    save_network(seeded(), str(path))
    saved = description.read_text()
    for old, new in [('"ParticleNet"', '"os.system"'), ('"n_features": 7', '"n_features": 8')]:
        description.write_text(saved.replace(old, new))
        with pytest.raises(InputError, match=r"net\.safetensors is not a model[^\n]*$"):
            load_network(path)
    description.write_text(saved)
    torch.save(seeded().state_dict(), path)
    with pytest.raises(InputError, match="is not a model"):
        load_network(path)
    for network, name in [(seeded(), "net.json"), (torch.nn.Linear(1, 1), "net.safetensors")]:
        with pytest.raises(InputError):
            save_network(network, tmp_path / name)
    assert description.read_text() == saved


def test_event_features_reach_the_head_and_survive_a_file(tmp_path):
    network = seeded(n_event_features=2, fusion=24)
    save_network(network, tmp_path / "net.safetensors")
    assert load_network(tmp_path / "net.safetensors").config == network.config
    points, features = (array[[0, 0, 0]] for array in jets([5]))
    per_event = [[0.0, 0.0], [3.0, -2.0], [np.nan, 0.0]]
    scores = Scorer(tmp_path / "net.safetensors")(points, features, per_event)
    np.testing.assert_array_equal(scores, Scorer(network)(points, features, per_event))
    assert abs(scores[0] - scores[1]).max() > 1e-3
    assert np.isnan(scores[2]).all()


@pytest.mark.parametrize("offsets", [[0, 3, 9], [1, 3, 8], [0, 9, 8]])
def test_wrong_offsets_never_reach_a_kernel(offsets):
    with pytest.raises(InputError, match="offsets"):
        seeded()(*tensors([3, 5])[:2], torch.tensor(offsets))

"""The CPU's short way through a ParticleNet, against the module in float64."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from bench.peers.weaver_net import jets
from hcol import ParticleNet, Scorer
from hcol.learn.inputs import Clouds
from hcol.learn.scoring.folded_net import can_fold

SIZES = [30, 1, 2, 7, 8, 61]


def seeded(**options):
    torch.manual_seed(0)
    network = ParticleNet.lite(7, 3, **options).eval()
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm1d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data.uniform_(0.3, 1.2)
    return network


@torch.no_grad()
def in_float64(network, clouds):
    tensors = map(torch.tensor, clouds.arrays())
    tensors = [each.double() if each.is_floating_point() else each for each in tensors]
    return copy.deepcopy(network).double()(*tensors).numpy()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fusion": 24, "n_event_features": 2, "head": (8, 5)},
        {"blocks": [(16,) * 3] * 3, "normalise_inputs": False, "head": (), "k": 3},
    ],
)
def test_folding_changes_no_score(options):
    network = seeded(**options)
    of_events = np.random.default_rng(0).normal(size=(6, options.get("n_event_features", 0)))
    clouds = Clouds.of(*jets(SIZES), of_events)
    assert can_fold(network)
    for budget in (1, None):
        found = Scorer(network, outputs="raw", memory_budget=budget).score(clouds)
        np.testing.assert_allclose(found, in_float64(network, clouds), rtol=1e-4, atol=1e-5)


def test_a_network_that_was_changed_runs_as_a_module():
    clouds, networks = Clouds.of(*jets(SIZES)), [seeded() for _ in range(3)]
    networks[0].head.append(nn.Tanh())
    networks[1].blocks[0].register_forward_hook(lambda block, inputs, output: 2 * output)
    networks[2].input_norm = nn.LayerNorm(7)
    for network in networks:
        found = Scorer(network, outputs="raw").score(clouds)
        np.testing.assert_allclose(found, in_float64(network, clouds), rtol=1e-4, atol=1e-5)


def test_clouds_may_be_read_only_strided_or_part_of_longer_arrays():
    scorer, clouds = Scorer(seeded()), Clouds.of(*jets(SIZES))
    expected, (points, features, offsets, none) = scorer.score(clouds), clouds.arrays()
    points.flags.writeable = False
    odd = Clouds(points, np.asfortranarray(features, float), offsets.astype(np.int32), none)
    np.testing.assert_array_equal(scorer.score(odd), expected)
    part = Clouds(points, features, offsets[1:-1], none[1:-1])
    np.testing.assert_allclose(scorer.score(part), expected[1:-1], atol=1e-6)

import lightgbm
import numpy as np
import pytest
import torch
from scipy.special import expit

import hcol
from hcol.errors import HcolError, InputError
from hcol.learn.discriminators.interface import (
    Labelled,
    Routing,
    load_discriminator,
    model_files,
    train_discriminator,
)
from hcol.learn.discriminators.settings import NetworkSettings, TreeSettings
from hcol.learn.discriminators.strength import LADDER, least_strength, measure

ROUTING = Routing(route=0, inputs=[[1, 2], [1, 2, 3], [1, 2, 3]])
NETWORK = NetworkSettings(hidden=(16,), epochs=40, batch_size=3000, learning_rate=0.03, strength=1)
TREES = TreeSettings(trees=60, leaves=6, strength=3)
each_kind = pytest.mark.parametrize("settings", [NETWORK, TREES], ids=["network", "trees"])


def toy_events(count, seed):
    """Column 1 leaks the mass, 2 is honest, and the kind in 0 depends on both class and mass."""
    rng = np.random.default_rng(seed)
    is_signal = rng.random(count) < 0.5
    mass = np.where(is_signal, rng.normal(1, 0.5, count), rng.normal(0, 1, count))
    kind = rng.binomial(3, expit(0.4 * mass + 0.5 * is_signal - 1))
    columns = [kind, mass + rng.normal(0, 0.5, count), rng.normal(is_signal, 1), rng.random(count)]
    features = np.stack(columns, axis=1, dtype=np.float32)
    return Labelled(features, is_signal, rng.uniform(0.5, 1.5, count), mass)


def with_strength(settings, strength):
    return settings.model_copy(update={"strength": strength})


@each_kind
def test_the_pooled_score_is_decorrelated_on_unseen_events(settings):
    events, unseen = toy_events(6000, 0), toy_events(6000, 1)
    plain, decorrelated = (
        measure(train_discriminator(events, ROUTING, with_strength(settings, s)), s, unseen)
        for s in (0, settings.strength)
    )
    assert plain.dcor_background > 0.5
    assert decorrelated.dcor < 0.08
    # Column 2 alone gives Φ(1/√2) = 0.76.
    assert plain.auc > decorrelated.auc > 0.73


@each_kind
def test_a_saved_model_scores_the_same_in_any_chunks(tmp_path, settings, device):
    events = toy_events(600, 2)
    model = train_discriminator(events, ROUTING, settings, device=device)
    names = model_files("model", settings)
    model.save(tmp_path / names[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(names)

    loaded = load_discriminator(tmp_path / names[0], device)
    assert loaded is load_discriminator(tmp_path / names[0], device)
    features = events.features.copy()
    features[5, 2] = features[7, ROUTING.route] = np.nan
    pieces = [loaded.score(piece) for piece in np.split(features, [0, 1, 100])]
    np.testing.assert_allclose(np.concatenate(pieces), model.score(features), atol=1e-5)
    assert np.flatnonzero(np.isnan(np.concatenate(pieces))).tolist() == [5, 7]


@each_kind
def test_the_seed_decides_the_model_and_a_missing_kind_is_no_fault(settings):
    events = toy_events(400, 3)
    probe = events.features.copy()
    events.features[:, 0] = np.minimum(events.features[:, 0], 1)
    state = torch.get_rng_state()
    first, again, other = (
        train_discriminator(events, ROUTING, settings, seed).score(probe) for seed in (1, 1, 2)
    )
    assert np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_offsets_are_the_log_prior_ratios():
    kinds = np.repeat([0, 1, 0, 1], [1000, 3000, 6000, 2000])
    features = np.zeros((len(kinds), 4), np.float32)
    features[:, 0] = kinds
    events = Labelled(features, np.arange(len(kinds)) < 4000, np.ones(len(kinds)), kinds * 1.0)
    np.testing.assert_allclose(events.log_prior_ratios(ROUTING), np.log([1 / 3, 3, 1]), atol=1e-3)


def test_bad_training_events_are_refused():
    features, ones = np.zeros((2, 4)), np.ones(2)
    with pytest.raises(InputError, match="no background event"):
        Labelled(features, np.array([True, True]), ones, ones)
    with pytest.raises(InputError, match="features hold NaN"):
        Labelled(features * np.nan, np.array([True, False]), ones, ones)
    with pytest.raises(InputError, match="negative"):
        Labelled(features, np.array([True, False]), -ones, ones)


def test_the_boosting_gradient_is_that_of_the_dense_loss():
    events = toy_events(60, 4)
    logits = torch.tensor(np.random.default_rng(0).normal(size=60), requires_grad=True)
    weights, labels = torch.tensor(events.weights), torch.tensor(events.is_signal)

    def dense_squared_dcor(x, y, w):
        w = w / w.sum()
        a, b = ((v[:, None] - v).abs() for v in (x, y))
        a, b = (d - d @ w - (d @ w)[:, None] + w @ d @ w for d in (a, b))
        return w @ (a * b) @ w / ((w @ a**2 @ w) * (w @ b**2 @ w)).sqrt()

    loss = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, labels.double(), weights, reduction="sum"
    )
    for rows in (labels, ~labels):
        mass = torch.tensor(events.protected)[rows]
        loss = loss + 3 * weights.sum() * dense_squared_dcor(
            logits.sigmoid()[rows], mass, weights[rows]
        )
    loss.backward()
    objective = hcol.DisCoObjective(events.is_signal, events.protected, events.weights, strength=3)
    np.testing.assert_allclose(objective(logits.detach().numpy())[0], logits.grad, atol=1e-9)


def test_the_objective_works_in_a_users_own_boosting():
    events, unseen = toy_events(6000, 5), toy_events(4000, 6)
    objective = hcol.DisCoObjective(events.is_signal, events.protected, strength=5)
    parameters = {"objective": objective, "num_leaves": 6, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(events.features, events.is_signal), 80)
    background = ~unseen.is_signal
    score = expit(booster.predict(unseen.features[background], num_threads=1))
    assert hcol.distance_correlation(score, unseen.protected[background]) < 0.08


class Leaky:
    """A model whose dependence on the mass falls as λ rises."""

    def __init__(self, strength):
        self.leak = 1 / (1 + strength)

    def score(self, features):
        return expit(features[:, 2] + self.leak * features[:, 1])


def test_the_search_finds_the_least_strength_that_is_enough():
    validation = toy_events(4000, 7)
    enough = [s for s in LADDER if measure(Leaky(s), s, validation).dcor <= 0.2]
    model, trial = least_strength(Leaky, validation, 0.2, guess=1)
    assert trial.strength == enough[0] > 0
    assert model.leak == Leaky(enough[0]).leak
    with pytest.raises(HcolError, match=r"no λ up to 0\.32 gives R ≤ 0\.2"):
        least_strength(Leaky, validation, 0.2, guess=0.01)


def test_boosting_stays_stable_at_a_great_strength():
    model = train_discriminator(toy_events(6000, 0), ROUTING, with_strength(TREES, 50))
    trial = measure(model, 50, toy_events(6000, 1))
    assert trial.dcor < 0.08
    assert trial.auc > 0.65


@pytest.mark.gpu
def test_replayed_steps_train_the_same_network_as_plain_ones(monkeypatch):
    # The batches come in several shapes, each of which has its own recording.
    events, settings = toy_events(3001, 0), NetworkSettings(epochs=3, batch_size=256)
    replayed = train_discriminator(events, ROUTING, settings, device="cuda").score(events.features)
    monkeypatch.setattr("hcol.learn.discriminators.joint_training.Replayed", lambda step: step)
    plain = train_discriminator(events, ROUTING, settings, device="cuda").score(events.features)
    np.testing.assert_allclose(replayed, plain, atol=1e-4)
    assert plain[events.is_signal].mean() > plain[~events.is_signal].mean() + 0.05

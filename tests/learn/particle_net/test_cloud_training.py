import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hcol import ParticleNet, Scorer, train_particle_net
from hcol.errors import InputError
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import ClassEvents, is_test_event
from hcol.learn.particle_net.batches import Buffers
from tests.learn.particle_net.toy_skims import make_inputs, write_skim

SETTINGS = CloudTraining(epochs=2, batch_size=32, buffer_events=128)


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Class 0 is streamed from two files, and class 1 is small enough to stay in memory."""
    folder = tmp_path_factory.mktemp("skims")
    parts = [(0, np.arange(300)), (0, np.arange(300, 600)), (1, np.arange(150))]
    return {
        write_skim(folder / f"{n}.parquet", label, events): label
        for n, (label, events) in enumerate(parts)
    }


def particles_only(batch):
    return make_inputs(batch)[:2]


def mirror(clouds, rng):
    signs = np.repeat(rng.choice(np.float32([-1, 1]), len(clouds)), clouds.sizes)
    clouds.features[:, 0] *= signs
    return clouds


def numbers(pieces):
    return np.concatenate([piece.event_features[:, 0] for piece in pieces]).astype(int).tolist()


def class_events(files, cap=None):
    return ClassEvents(list(files), (0.5, 1.0), cap, make_inputs, None)


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_it_learns_and_never_reads_a_test_event(labels, device):
    seen = []

    def watched(batch):
        seen.append(batch["event_hash"].to_numpy())
        return particles_only(batch)

    settings = SETTINGS.model_copy(update={"epochs": 4})
    trained = train_particle_net(labels, watched, settings, device=device)
    assert not is_test_event(np.concatenate(seen), settings).any()
    assert len(np.unique(np.concatenate(seen))) == sum(
        trained.training_events + trained.validation_events
    )
    for path, label in labels.items():
        table = pq.read_table(path)
        unseen = table.filter(is_test_event(table["event_hash"].to_numpy(), settings))
        scores = Scorer(trained.network)(*particles_only(unseen))
        assert np.mean(scores.argmax(axis=1) == label) > 0.75


def test_the_best_epoch_is_kept(labels, monkeypatch):
    scorers, losses = [], iter([0.5, 0.2, 0.3])
    monkeypatch.setattr(
        "hcol.learn.particle_net.training._validate",
        lambda scorer, _: scorers.append(scorer) or (next(losses), 1.0),
    )
    settings = CloudTraining(epochs=3, events_per_class=16)
    trained = train_particle_net(labels, make_inputs, settings)
    assert trained.best_epoch == 1
    fingerprint = Scorer(trained.network).fingerprint()
    assert [scorer.fingerprint() == fingerprint for scorer in scorers] == [False, True, False]


def test_caps_are_exact_nested_and_blind_to_the_files_layout(labels, tmp_path):
    files = list(labels)[:2]
    shuffled = np.random.default_rng(0).permutation(600)
    other = write_skim(tmp_path / "all.parquet", 0, shuffled, row_group_size=37)
    few, more = (set(numbers(class_events(files, cap).once())) for cap in (20, 90))
    assert (len(few), len(more)) == (20, 90)
    assert few < more == set(numbers(class_events([other], 90).once()))


@pytest.mark.parametrize("size", [23, 200])
def test_draws_cover_every_event_in_each_pass_and_can_start_anywhere(labels, size):
    events = class_events(list(labels)[:2])
    draws = events.draws(size, [0], 0)
    drawn = numbers([next(draws) for _ in range(700 // size + 1)])
    first, second = drawn[: events.size], drawn[events.size : 2 * events.size]
    assert sorted(first) == sorted(second) == sorted(numbers(events.once()))
    assert first != second
    start = 450 // size
    assert numbers([next(events.draws(size, [0], start))]) == drawn[start * size :][:size]


def test_classes_are_drawn_equally_in_bounded_buffers(labels):
    files = list(labels)
    buffers = Buffers([class_events(files[:2]), class_events(files[2:])], SETTINGS, None, False)
    for _, (batches, _) in buffers.starting_at(0):
        first, second = torch.cat([batch[-1] for batch in batches]).bincount()
        assert first == second <= SETTINGS.buffer_events / 2


def test_a_killed_training_ends_like_an_undisturbed_one(labels, tmp_path, request):
    checkpoint = tmp_path / "state.safetensors"
    program = f"""
import os, signal, torch
from tests.learn.particle_net.test_cloud_training import *
torch.set_num_threads({torch.get_num_threads()})
train_particle_net(
    { ({str(path): label for path, label in labels.items()})!r}, make_inputs, SETTINGS,
    augment=mirror, checkpoint={str(checkpoint)!r},
    progress=lambda done, total: done > 0.7 * total and os.kill(os.getpid(), signal.SIGKILL),
)"""
    killed = subprocess.run([sys.executable, "-c", program], cwd=request.config.rootpath)
    assert killed.returncode == -signal.SIGKILL

    def train(settings=SETTINGS, augment=mirror, checkpoint=checkpoint):
        shares = []
        options = {"augment": augment, "checkpoint": checkpoint}
        options["progress"] = lambda done, total: shares.append(done / total)
        return train_particle_net(labels, make_inputs, settings, **options), shares

    state = torch.get_rng_state()
    (resumed, shares), (undisturbed, _) = train(), train(checkpoint=None)
    assert shares[0] > 0.6
    assert resumed.history == undisturbed.history
    assert same_weights(resumed.network, undisturbed.network)
    assert torch.equal(state, torch.get_rng_state())
    again, shares = train()
    assert not shares and same_weights(again.network, resumed.network)
    for change in ({"augment": None}, {"settings": SETTINGS.model_copy(update={"seed": 1})}):
        other, shares = train(**change)
        assert shares[0] < 0.1 and not same_weights(other.network, resumed.network)


def test_bad_events_are_counted_and_left_out(labels):
    def spoil(clouds, rng):
        clouds.features[clouds.offsets[:3]] = np.nan
        return clouds

    settings = CloudTraining(epochs=2, events_per_class=16)
    trained = train_particle_net(labels, make_inputs, settings, augment=spoil)
    assert trained.skipped_draws == 6
    assert np.isfinite(trained.history[-1].validation_loss)


def test_mistakes_are_named_and_nothing_is_overwritten(labels, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    first = next(iter(labels))
    lone = write_skim(tmp_path / "lone.parquet", 2, np.arange(1))
    for change, message in [
        ({"checkpoint": notes}, "notes.txt is not a checkpoint"),
        ({"labels": {**labels, notes: 1}}, "notes.txt"),
        ({"labels": {**labels, lone: 3}}, "labels must be"),
        ({"labels": {**labels, lone: 2}}, "class 2 .* has no"),
        ({"labels": {**labels, str(first): 1}}, "listed twice"),
        ({"columns": ["eta", "charge"]}, "lacks the columns charge"),
        ({"make_inputs": lambda batch: make_inputs(batch[1:])}, "one event of each row"),
        ({"network": ParticleNet.lite(3, 5)}, "2 classes"),
        ({"augment": lambda c, _: replace(c, points=c.points * np.nan)}, "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            train_particle_net(**({"labels": labels, "make_inputs": make_inputs} | change))
    assert notes.read_text() == "mine"


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_it_learns_at_a_lower_precision_and_leaves_torchs_own_alone(labels, precision):
    before = torch.backends.cuda.matmul.fp32_precision
    settings = SETTINGS.model_copy(update={"epochs": 4, "precision": precision})
    trained = train_particle_net(labels, particles_only, settings, device="cuda")
    assert trained.history[trained.best_epoch].validation_accuracy > 0.75
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_a_lower_precision_is_refused_on_a_cpu(labels):
    with pytest.raises(ValueError, match="'bf16' is for a GPU"):
        train_particle_net(
            labels, particles_only, SETTINGS.model_copy(update={"precision": "bf16"})
        )

"""How training grows with events: the H → μμ study up to its scores, and ParticleNet."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import yaml

from bench.event_files import EVENTS, event_file
from bench.growth import by_coffea, ten_times
from bench.peers import weaver_net
from hcol.cli.main import main
from hcol.engine.cluster.connecting import connect
from hcol.kernels.hashing import mix
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.particle_net.training import train_particle_net

CLOUDS = 40_000


def study(training, events, client):
    """Skim two samples, train the decorrelated network, and count the events that it scores."""
    files = [str(event_file(events // 2, seed=seed)) for seed in (0, 1)]
    samples = {
        role: {"role": role, "files": [file], "cross_section_pb": 1}
        for role, file in zip(["signal", "background"], files, strict=True)
    }
    training = {"discriminators": ["disco_dnn"], "folds": 2, "disco_dnn": {"epochs": 2}, **training}
    with tempfile.TemporaryDirectory() as folder:
        file, printed = Path(folder, "study.yaml"), io.StringIO()
        file.write_text(yaml.dump({"study": "hmumu", "samples": samples, "training": training}))
        command = ["run", str(file), "--out", f"{folder}/out", "--until", "score"]
        with redirect_stdout(printed), redirect_stderr(printed):
            if main([*command, "--scheduler", client.scheduler.address]):
                raise RuntimeError(printed.getvalue())
        parts = Path(folder, "out", "scores", "events").rglob("*.parquet")
        return sum(pq.read_metadata(part).num_rows for part in parts)


def all_scored(events, scored):
    cutflows = (by_coffea(events // 2, seed)["cutflow"] for seed in (0, 1))
    selected = sum(cutflow["mass_window"]["events"] for cutflow in cutflows)
    assert scored == selected, f"{scored} events were scored, and coffea selects {selected}"


def cloud_file(folder, events, label):
    """Jets of ten particles, whose class shows in their features."""
    path = Path(folder, f"{events}-{label}.parquet")
    if not path.exists():
        points, features = weaver_net.jets(np.full(events, 10), seed=label)
        hashes = mix(np.arange(events), label)
        table = ak.Array({"points": points, "features": features + label, "event_hash": hashes})
        ak.to_parquet(table, path, row_group_size=1000, extensionarray=False)
    return path


def cloud_inputs(batch):
    return ak.from_arrow(batch["points"]), ak.from_arrow(batch["features"])


def train_clouds(folder, events, client):
    labels = {cloud_file(folder, events // 2, label): label for label in (0, 1)}
    settings = CloudTraining(epochs=1, test_fraction=0, buffer_events=CLOUDS // 20)
    return client.submit(train_particle_net, labels, cloud_inputs, settings, pure=False).result()


def all_learnt(events, trained):
    assert sum(trained.training_events + trained.validation_events) == events
    assert trained.history[-1].validation_accuracy > 0.9, trained.history


def rows():
    with connect(1) as one, connect(1) as another, tempfile.TemporaryDirectory() as folder:
        name = f"training ParticleNet-Lite on {CLOUDS:,}, through a buffer of {CLOUDS // 20:,}"
        yield ten_times(
            name, partial(train_clouds, folder), CLOUDS, (one, another), check=all_learnt
        )
        # Half of the events pass, and each of two folds trains on half of those.
        cap = max(EVENTS // 40, 100)
        for case, training in {f"max_events = {cap:,}": {"max_events": cap}, "on all": {}}.items():
            name = f"skim, train ({case}) and score {2 * EVENTS:,}"
            work = partial(study, training)
            yield ten_times(name, work, 2 * EVENTS, (one, another), check=all_scored)

"""How `hcol.run` and the H → μμ study grow with workers and events."""

import contextlib
import io
import tempfile
from functools import cache, partial
from pathlib import Path

import pyarrow.parquet as pq
import yaml

import hcol
from bench.clusters import OnWorkers
from bench.event_files import EVENTS, event_file
from bench.peers import awkward_selection
from bench.peers.coffea_runner import run_coffea, same_summary
from bench.timing import compare
from hcol.cli.main import main
from hcol.engine.cluster import connect
from hcol_hmumu import HmumuProcessor

SMALL, LARGE = EVENTS // 2, 5 * EVENTS
TEN_TIMES = {"at_most": 11, "memory_at_most": 1.2, "rounds": 2}
WHOLE = "the memory is all that a worker holds"


def histograms(events, client):
    return hcol.run(HmumuProcessor(), event_file(events), client=client).output["input"]


@cache
def by_coffea(events, seed=0):
    return run_coffea(event_file(events, seed=seed), 500_000, awkward_selection.select)


def like_coffea(sizes, *summaries):
    for events, summary in zip(sizes, summaries, strict=True):
        same_summary(summary, by_coffea(events))


def study(events, training, client):
    """Skim two samples, train the decorrelated network, and count the events that it scores."""
    samples = {
        role: {"role": role, "files": [str(event_file(events, seed=seed))], "cross_section_pb": 1}
        for seed, role in enumerate(["signal", "background"])
    }
    training |= {"discriminators": ["disco_dnn"], "folds": 2, "disco_dnn": {"epochs": 2}}
    with tempfile.TemporaryDirectory() as folder:
        file, printed = Path(folder, "study.yaml"), io.StringIO()
        file.write_text(yaml.dump({"study": "hmumu", "samples": samples, "training": training}))
        command = ["run", str(file), "--out", f"{folder}/out", "--until", "score"]
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            status = main([*command, "--scheduler", client.scheduler.address])
        assert status == 0, printed.getvalue()
        parts = Path(folder, "out", "scores", "events").rglob("*.parquet")
        return sum(pq.read_metadata(part).num_rows for part in parts)


def all_scored(sizes, *scored):
    for events, found in zip(sizes, scored, strict=True):
        wanted = sum(by_coffea(events, seed)["cutflow"]["mass_window"]["events"] for seed in (0, 1))
        assert found == wanted, f"{found} events were scored, and coffea selects {wanted}"


def ten_times_with_training(first, second, name, training):
    large, small = sizes = EVENTS, EVENTS // 10
    return compare(
        f"Ten times the events: skim, train and score {2 * large:,}, {name}",
        OnWorkers(partial(study, large, training), first),
        f"{2 * small:,} events",
        OnWorkers(partial(study, small, training), second),
        agree=partial(all_scored, sizes),
        note=WHOLE,
        **TEN_TIMES,
    )


def rows():
    with connect(1) as first:
        with connect(2) as two:
            yield compare(
                f"Two workers, {LARGE:,} events",
                OnWorkers(partial(histograms, LARGE), two, wall_clock=True),
                "one worker",
                OnWorkers(partial(histograms, LARGE), first, wall_clock=True),
                agree=partial(like_coffea, (LARGE, LARGE)),
                target=1.8,
                note=f"wall clock; {WHOLE}",
            )
        # Each size has its own worker, or the smaller would count what the larger left behind.
        with connect(1) as second:
            yield compare(
                f"Ten times the events: file to histograms, {LARGE:,}",
                OnWorkers(partial(histograms, LARGE), first),
                f"{SMALL:,} events",
                OnWorkers(partial(histograms, SMALL), second),
                agree=partial(like_coffea, (LARGE, SMALL)),
                note=WHOLE,
                **TEN_TIMES,
            )
            # About half pass, and each fold trains on half of those.
            reached = {"max_events": max(EVENTS // 40, 100)}
            yield ten_times_with_training(first, second, "past training.max_events", reached)
            yield ten_times_with_training(first, second, "training on all", {})

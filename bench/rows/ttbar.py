"""examples/ttbar from files to its workspace, beside the same analysis in coffea and cabinetry."""

import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyhf
import yaml

from bench.adl_files import ADL_EVENTS, ttbar_file
from bench.peers import ttbar_coffea
from bench.timing import Row, compare, seconds_per_call
from hcol.files import read_json
from hcol.study import Execution
from hcol.study.running import run_study

EXAMPLE = Path(__file__).parents[2] / "examples/ttbar"
QUIET = SimpleNamespace(start=lambda stage: lambda *_: None, finish=lambda *_, **__: None)


def the_study(**changes):
    """The example, which need not be installed, and its default settings with some replaced."""
    if str(EXAMPLE) not in sys.path:
        sys.path.append(str(EXAMPLE))
    study = import_module("ttbar").STUDY
    defaults = yaml.safe_load(study.defaults.read_text(encoding="utf-8"))
    del defaults["presets"]
    return study, study.settings.checked(defaults | changes, "ttbar")


def ours(samples, luminosity_fb):
    given = {
        name: {
            "files": str(path),
            "cross_section_pb": size,
            "role": "background" if n else "signal",
        }
        for n, (name, (path, size)) in enumerate(samples.items())
    }
    study, settings = the_study(samples=given, luminosity_fb=luminosity_fb)
    with tempfile.TemporaryDirectory() as out:
        run_study(study, settings, Path(out), Execution(), QUIET, "workspace")
        return read_json(Path(out, "workspace.json"))


def same_rates(*workspaces, tolerance=2e-3):
    """At random points. The peer works in float32, so a few events are across a bin's edge."""
    models = [pyhf.Workspace(each).model() for each in workspaces]
    assert sorted(models[0].config.par_names) == sorted(models[1].config.par_names)
    start = dict(zip(models[0].config.par_names, models[0].config.suggested_init(), strict=True))
    rng = np.random.default_rng(0)
    for _ in range(5):
        point = {name: x + rng.uniform(-1, 1) * (1 - 0.9 * x) for name, x in start.items()}
        found, expected = (
            model.expected_actualdata([point[name] for name in model.config.par_names])
            for model in models
        )
        np.testing.assert_allclose(found, expected, rtol=tolerance)


def rows():
    work = f"The tt example, 20 variations, two files of {ADL_EVENTS:,} events to a workspace"

    def run(name, tuned):
        samples = {"ttbar": (ttbar_file(seed=0), 832), "single_top": (ttbar_file(seed=1), 217)}
        sizes = [max(ADL_EVENTS // parts, 1) for parts in (3, 2, 1)]
        peers = [partial(ttbar_coffea.workspace, samples, 3.4, size, tuned=tuned) for size in sizes]
        best = min(peers, key=seconds_per_call)
        note = f"coffea's chunks hold {best.args[-1]:,} events"
        options = {"agree": same_rates, "target": 5, "memory": False, "note": note}
        return compare(work, partial(ours, samples, 3.4), name, best, **options).run()

    for style, tuned in {"hand-tuned awkward": True, "its own vectors": False}.items():
        name = f"coffea with {style} at its best chunk size, and cabinetry"
        yield Row(f"{work}, against {name}", partial(run, name, tuned))

"""CLs and fits of published workspaces, beside pyhf's fastest back end and RooFit's."""

import os
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import hcol
from bench.event_files import FOLDER
from bench.peers import roofit
from bench.peers.pyhf_fits import pyhf_backend, pyhf_cls
from bench.timing import Row, compare, cpu_seconds, seconds_per_call
from hcol.errors import UnavailableError
from hcol.stats.limits import cls
from hcol.stats.workspaces import load_workspace

NAMES = [
    *("sbottom_A_1300_205_60", "sbottom_A_700_680_550", "sbottom_B_1400_550_60"),
    *("agc_ttbar", "agc_ttbar_ml", "pyhf_xmlimport_input2"),
]
#: From the usual inits, both peers stop at a minimum of this workspace that is not the lowest.
STARTS = {
    "pyhf_xmlimport_input2": {"pyhf": {"coupled_histosys": -1}, "RooFit": {"coupled_histosys": 1}}
}
#: With more parameters, the target is higher, and pyhf's numerical gradients take many minutes.
LARGE = 150


def published(name):
    if not (data := os.environ.get("HCOL_TEST_DATA")):
        raise UnavailableError(f"set HCOL_TEST_DATA to a folder with workspaces/{name}.json")
    return load_workspace(Path(data, "workspaces", f"{name}.json"))


def warm_seconds(call, clock=cpu_seconds):
    call()
    return seconds_per_call(call, clock)


def fastest(times):
    """The name of the quickest, and a note of all the times."""
    note = ", ".join(f"{name} {1000 * each:,.1f} ms" for name, each in times.items())
    return min(times, key=times.get), note


def same_cls(ours, theirs):
    np.testing.assert_allclose([ours.observed, *ours.expected], theirs, atol=1e-3)


def against_pyhf(work, name):
    spec = published(name)
    is_large = len(hcol.fit(spec).values) > LARGE
    peer, seconds = partial(pyhf_cls, spec, STARTS.get(name, {}).get("pyhf", {})), {}
    for backend in ["numpy"] * (not is_large) + ["pytorch"] + ["jax"] * bool(find_spec("jax")):
        with pyhf_backend(backend):
            seconds[backend] = warm_seconds(peer)
    best, times = fastest(seconds)
    with pyhf_backend(best):
        return compare(
            work,
            partial(cls, spec),
            f"pyhf on {best}",
            peer,
            agree=same_cls,
            target=30 if is_large else 20,
            rounds=1 if is_large else 3,
            memory=False,
            note=f"each side goes from the workspace to CLs, so jax compiles each time; {times}",
        ).run()


def same_mu(ours, theirs):
    assert abs(ours.mu - theirs[0]) < 0.1 * ours.mu_error, (ours, theirs)


def against_roofit(work, name):
    spec, starts = published(name), STARTS.get(name, {}).get("RooFit", {})
    with ExitStack() as stack:
        peers = {
            each: stack.enter_context(roofit.fitter(spec, each, FOLDER, starts))
            for each in ("cpu", "codegen")
        }
        peers["cpu"]()
        setup = peers["cpu"].clock()
        best, times = fastest({key: warm_seconds(each, each.clock) for key, each in peers.items()})
        note = (
            f"RooFit's time is only Migrad and Hesse, without its start and model ({setup:.1f} s); "
            f"hcol's includes its model, the search for other minima and the significance; {times}"
        )
        options = {"agree": same_mu, "target": 2, "memory": False, "note": note}
        return compare(
            work, partial(hcol.fit, spec), f"RooFit's {best}", peers[best], **options
        ).run()


def rows():
    for kind, peer, run in [("CLs", "pyhf", against_pyhf), ("Fit", "RooFit", against_roofit)]:
        for name in NAMES:
            yield Row(f"{kind}, {name}, against {peer}", partial(run, f"{kind}, {name}", name))

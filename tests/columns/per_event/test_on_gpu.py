import itertools

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

import hcol
from hcol.kernels.events import running
from tests.columns.per_event.made_up import made_up_events
from tests.columns.per_event.test_language import matching, top
from tests.gpu_work import gpu_work

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]


def test_only_the_columns_used_leave_coffeas_virtual_arrays(tmp_path):
    rng = np.random.default_rng(0)
    columns = {name: rng.random(6000, np.float32) for name in ("pt", "eta", "phi", "mass", "area")}
    jets, ids = ak.unflatten(ak.zip(columns), [1, 5] * 1000), np.arange(2000)
    with uproot.recreate(tmp_path / "a.root") as file:
        branches = {"Jet": jets, "run": ids, "luminosityBlock": ids, "event": ids}
        file.mktree("Events", {name: ak.type(each).content for name, each in branches.items()})
        file["Events"].extend(branches)
    source = {str(tmp_path / "a.root"): "Events"}
    events = NanoEventsFactory.from_root(source, schemaclass=NanoAODSchema).events()
    hardest = hcol.per_event(lambda event: max(jet.pt for jet in event.Jet))
    hardest(events, device="cuda")
    with gpu_work() as done:
        found = hardest(events, device="cuda")
    assert ak.backend(found) == "cpu" and found.tolist() == ak.max(jets.pt, axis=1).tolist()
    # The jets' pT, and where each event's jets start and stop.
    assert 0 <= done["uploaded"] - (4 * 6000 + 2 * 8 * 2000) < 1000


@pytest.mark.parametrize("function", [top, matching])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_the_result_is_left_beside_events_on_the_card(function, device):
    events, compiled = made_up_events(jets=(0, 4, 40, 7)), hcol.per_event(function)
    found = compiled(ak.to_backend(events, "cuda"), device=device)
    assert ak.backend(found) == "cuda"
    assert ak.almost_equal(ak.to_backend(found, "cpu"), compiled(events), rtol=1e-9)


def test_threads_take_several_events_and_the_first_failure_is_the_one_named(monkeypatch):
    @hcol.per_event
    def gaps(event):
        ranked = sorted(abs(a - b) for a, b in itertools.combinations(event.x, 2))
        yield from ranked[:2]
        yield 1 / int(event.divisor)

    monkeypatch.setattr(running, "_THREADS", 70)
    rng = np.random.default_rng(0)
    sizes = np.where(np.arange(300) % 50 == 7, 40, rng.integers(5, size=300))
    events = ak.Array({"x": ak.unflatten(rng.random(sizes.sum()), sizes), "divisor": [1] * 300})
    assert gaps(events, device="cuda").tolist() == gaps(events).tolist()
    # The earlier of these fails only once it has been given more memory.
    events["divisor"] = 1 - np.isin(np.arange(300), (57, 100))
    with pytest.raises(ZeroDivisionError, match=r"events\[57\]"):
        gaps(events, device="cuda")

import pytest
import uproot

from bench.peers.pyhf_fits import modifier, sample, workspace
from hcol.errors import InputError
from hcol.stats.combine import write_datacard
from tests.stats.random_workspaces import counting

CARD = """\
imax 1
jmax *
kmax *
shapes * * my_card.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS__$SYSTEMATIC
bin x_1_jet
observation -1
bin x_1_jet x_1_jet
process signal rest
process -1 1
rate -1 -1
lumi lnN 1.5 -
scale shape 1 1
rate lnN - 0.9/1.2
k rateParam x_1_jet rest 2.0 [0.0,10.0]
nuisance edit freeze k
x_1_jet autoMCStats 0 1
"""


def test_every_modifier_reaches_the_card_or_its_shapes(tmp_path):
    signal = [
        modifier("mu", "normfactor"),
        modifier("lumi", "lumi"),
        modifier("scale", "normsys", {"lo": 0.5, "hi": 2}),
    ]
    rest = [
        modifier("rate", "normsys", {"lo": 0.9, "hi": 1.2}),
        modifier("scale", "histosys", {"lo_data": [49, 61], "hi_data": [52, 58]}),
        modifier("k", "normfactor"),
        modifier("stat", "staterror", [3, 4]),
    ]
    parameters = [
        {"name": "lumi", "auxdata": [1], "sigmas": [0.5], "inits": [1], "bounds": [[0, 3]]},
        {"name": "k", "inits": [2], "fixed": True},
    ]
    samples = [sample("signal", [4, 6], *signal), sample("rest", [50, 60], *rest)]
    write_datacard(
        workspace({"1 jet": (samples, [105, 130])}, parameters), tmp_path / "my card.txt"
    )

    assert (tmp_path / "my card.txt").read_text().partition("\n")[2] == CARD
    with uproot.open(tmp_path / "my_card.root") as file:
        assert file["x_1_jet/rest"].errors().tolist() == [3, 4]
        assert {key: h.values().tolist() for key, h in file["x_1_jet"].items(cycle=False)} == {
            "data_obs": [105, 130],
            "signal": [4, 6],
            "signal__scaleDown": [2, 3],
            "signal__scaleUp": [8, 12],
            "rest": [50, 60],
            "rest__scaleDown": [49, 61],
            "rest__scaleUp": [52, 58],
        }


def test_a_fixed_staterror_does_not_float_in_combine(tmp_path):
    errors, fixed = modifier("stat", "staterror", [3]), [{"name": "stat", "fixed": True}]
    write_datacard(counting([5], [50], None, errors, parameters=fixed), tmp_path / "card.txt")
    assert (tmp_path / "card.txt").read_text().endswith("rate -1 -1\n")


@pytest.mark.parametrize(
    ("modifiers", "message"),
    [
        ([modifier("each", "shapesys", [3])], "no match for the shapesys 'each'"),
        ([modifier("a b", "normfactor"), modifier("a-b", "normfactor")], "one name to Combine"),
    ],
)
def test_refuses_what_combine_would_get_wrong(tmp_path, modifiers, message):
    with pytest.raises(InputError, match=message):
        write_datacard(counting([5], [50], None, *modifiers), tmp_path / "card.txt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["DY.txt", "DY.root"])
def test_only_an_earlier_export_is_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        write_datacard(counting([5], [50]), tmp_path / "DY.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    for _ in range(2):
        write_datacard(counting([5], [50]), tmp_path / "card.txt")


@pytest.mark.parametrize("name", ["card.txt", "card.root"])
@pytest.mark.parametrize("change", ["edited", "replaced", "linked"])
def test_an_export_that_the_user_changed_is_theirs(tmp_path, name, change):
    write_datacard(counting([5], [50]), tmp_path / "card.txt")
    path = tmp_path / name
    if change == "linked":
        path.symlink_to(path.rename(tmp_path / "elsewhere"))
    else:
        path.write_bytes(path.read_bytes() * (change == "edited") + b"theory lnN 1.1 -\n")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        write_datacard(counting([6], [60]), tmp_path / "card.txt")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_every_template_has_events_and_every_channel_a_background(tmp_path):
    mu = modifier("mu", "normfactor")
    shape = modifier("jes", "histosys", {"lo_data": [0, 0], "hi_data": [1, -2]})
    empty = sample("rare", [0, 0], modifier("k", "normfactor"))
    channels = {
        "a": ([sample("signal", [1, 2], mu), sample("rest", [4, -1], shape), empty], [5, 1]),
        "b": ([sample("signal", [3], mu)], [2]),
        "c": ([sample("signal", [0], mu), sample("rest", [7])], [6]),
    }
    notes = write_datacard(workspace(channels), tmp_path / "card.txt")
    card = (tmp_path / "card.txt").read_text()
    assert "\nbin a a b b c\nprocess signal rest signal no_background rest\n" in card
    assert "rateParam" not in card
    with uproot.open(tmp_path / "card.root") as file:
        sums = {
            key: h.values().sum() for key, h in file.items(filter_classname="TH1D", cycle=False)
        }
    assert min(sums.values()) > 0
    assert sums["a/rest__jesDown"] == sums["a/rest__jesUp"] == pytest.approx(3e-3)
    assert len(notes) == 6
    assert "merged" in notes[0]
    assert all(f"# Note: {note}\n" in card for note in notes)


@pytest.mark.parametrize(("signal", "message"), [(0, "needs a signal"), (-1, "sums to -1 events")])
def test_refuses_a_sample_that_cannot_be_repaired(tmp_path, signal, message):
    with pytest.raises(InputError, match=message):
        write_datacard(counting([signal], [50]), tmp_path / "card.txt")

"""Commands that Pythia accepts, but that would leave a sample or its cross section wrong."""

import json

import pytest
import yaml

from hcol.cli.main import main
from hcol.errors import InputError
from hcol.simulate.command_effects import uncounted_decay
from hcol.simulate.pythia import start_pythia
from hcol.simulate.settings import Detector, Generator
from hcol.simulate.shards import simulate_shard
from hcol.study.study_file import load_study

HIGGS = """<event>
3 1 50 125 0.0078 0.118
21 -1 0 0 501 502 0 0 62.5 62.5 0 0 9
21 -1 0 0 502 501 0 0 -62.5 62.5 0 0 9
25 1 1 2 0 0 0 0 0 125 125 0 9
</event>
"""
TO_MUONS = ["25:onMode = off", "25:onIfMatch = 13 -13"]
FORCING = [
    "25:onMode = off",
    "25 onMode off",
    " 25::ONMODE=0 ! closed",
    "25:3:onMode = off",
    "25:offIfAny = 5",
    "25:oneChannel = 1 1 100 13 -13",
    "25:addChannel = 1 0.5 100 13 -13",
    "25:3:bRatio = 0.01",
    "25:3:products = 13 -13",
]
HARMLESS = ["25:m0 = 125", "25:onMode = on", "! 25:onMode = off", "", "PartonLevel:MPI = off"]


@pytest.fixture
def lhe(tmp_path):
    (path := tmp_path / "h.lhe").write_text(
        '<LesHouchesEvents version="1.0">\n<init>\n2212 2212 6500 6500 0 0 0 0 -4 1\n50 1 50 1\n'
        f"</init>\n{HIGGS * 5}</LesHouchesEvents>\n"
    )
    return path


def study(folder, shared=(), **samples):
    content = {"study": "hmumu", "simulation": {"pythia": list(shared)}, "samples": samples}
    samples.setdefault("B", {"role": "background", "files": "b.root", "cross_section_pb": 1})
    (path := folder / "study.yaml").write_text(yaml.safe_dump(content))
    return path


def higgs(*commands, role="signal", **more):
    return {"role": role, "generator": {"lhe": "h.lhe", "pythia": list(commands)}, **more}


@pytest.mark.parametrize("line", FORCING + HARMLESS)
def test_a_decay_is_forced_where_pythias_own_table_changes(line):
    pytest.importorskip("pythia8mc")

    def channels(*commands):
        pythia = start_pythia(commands, 1)
        entry = pythia.particleData.particleDataEntryPtr(25)
        table = map(entry.channel, range(entry.sizeChannels()))
        return [(each.onMode(), each.bRatio(), each.product(0)) for each in table]

    forced = uncounted_decay(Generator(lhe="h.lhe", pythia=(line,))) is not None
    assert forced == (channels(line) != channels()) == (line in FORCING)


def test_pythias_own_processes_count_the_decays_of_resonances_only():
    lines = ["23:onMode = off", "1000022:onMode = off", "15:onMode = off", "511:onIfAny = 13"]
    assert [line for line in lines if uncounted_decay(Generator(pythia=(line,)))] == lines[2:]


def test_a_forced_lhe_decay_needs_a_stated_cross_section(tmp_path):
    for shared, own in [([], TO_MUONS), (TO_MUONS, [])]:
        with pytest.raises(InputError, match=r"samples\.H: '25:onMode = off' .*cross_section_pb"):
            load_study(study(tmp_path, shared, H=higgs(*own, k_factor=2)))
        path = study(tmp_path, shared, H=higgs(*own, cross_section_pb=0.01))
        assert load_study(path)[1].samples["H"].cross_section_pb == 0.01


def test_a_shard_states_no_cross_section_that_lacks_its_branching_ratio(tmp_path, lhe):
    pytest.importorskip("pythia8mc")
    generator = Generator(lhe=lhe, pythia=(*TO_MUONS, "PartonLevel:MPI = off"))
    summary = simulate_shard(generator, Detector(), seed=1, events=2, path=tmp_path / "h.root")
    assert (summary.events_written, summary.cross_section_pb) == (2, None)


@pytest.mark.parametrize(
    "line",
    [
        "JetMatching:merge = on",
        "jetmatching::qCut 30",
        "POWHEG:veto = 1",
        "ResonanceDecayFilter:filter = on",
        "Merging:includeWeightInXsection = off",
    ],
)
def test_switches_that_do_nothing_are_refused(tmp_path, line):
    for shared, own in [([], [line]), ([line], [])]:
        with pytest.raises(InputError, match=f"{line}.* nothing"):
            load_study(study(tmp_path, shared, H=higgs(*own)))
    pytest.importorskip("pythia8mc")
    with pytest.raises(InputError, match="nothing"):
        start_pythia([line], 1)


def test_switches_that_are_off_or_that_act_are_accepted(tmp_path):
    commands = ("JetMatching:merge = off", "POWHEG:veto = 0", "Merging:doKTMerging = on")
    settings = load_study(study(tmp_path, H=higgs(*commands)))[1]
    assert settings.samples["H"].generator.pythia == commands


def test_a_k_factor_multiplies_only_the_generators_cross_section(tmp_path, lhe):
    pytest.importorskip("pythia8mc")
    stated = higgs(role="background", k_factor=1.5, cross_section_pb=7)
    path, out = study(tmp_path, H=higgs(k_factor=1.5), B=stated), tmp_path / "out"
    assert main(["run", str(path), f"--out={out}", "--workers=0", "--until=skim"]) == 0
    samples = json.loads((out / "normalisation.json").read_bytes())["samples"]
    found = [
        [samples[n][k] for k in ("cross_section_pb", "scale_per_fb", "k_factor")] for n in "HB"
    ]
    assert found == [pytest.approx([75, 75e3 / 250, 1.5]), pytest.approx([7, 7e3 / 250, 1])]

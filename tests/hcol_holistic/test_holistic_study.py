"""The whole study, from generated events to the report, checked against its own stored files."""

import gzip
import json
import shutil
from contextlib import ExitStack

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

import hcol
from hcol.cli.main import main
from hcol.engine.skims.reading import open_skim
from hcol.errors import InputError
from hcol.learn.cloud_streams import is_test_event
from hcol.simulate.pythia import PythiaSource
from hcol.study.study_file import load_study
from hcol_holistic.inputs import extended_inputs
from hcol_holistic.training_settings import MODES

pytest.importorskip("pythia8mc")
pyhepmc = pytest.importorskip("pyhepmc")
pytestmark = pytest.mark.xdist_group("holistic")


def run(out, *overrides, until="report", study="holistic"):
    options = [word for override in overrides for word in ("--set", override)]
    where = ["--out", str(out), "--workers", "0", "--until", until]
    assert main(["run", str(study), "--preset", "smoke", *where, *options]) == 0
    name = {"report": "results.json", "measure": "measurement.json"}.get(until)
    return json.loads((out / (name or f"{until}/results.json")).read_bytes())


def models(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("models/*.safetensors")}


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("holistic")
    return out, run(out)


@pytest.fixture
def copy(smoke, tmp_path):
    """Puts the shared run back as it was; a copy elsewhere would be skimmed and trained again."""
    out = smoke[0]
    shutil.copytree(out, tmp_path / "before")
    yield out
    shutil.rmtree(out)
    shutil.move(tmp_path / "before", out)


def test_both_channels_are_reported(smoke):
    out, results = smoke
    page = (out / "report.html").read_text(encoding="utf-8")
    assert list(results["channels"]) == ["mumu", "nunu"]
    assert results["channels"]["mumu"]["accuracy"] > 0.4
    for channel in [*results["channels"].values(), results["combined"]]:
        assert tuple(channel["precision"]) == MODES
        for own in channel["precision"].values():
            assert all(own[m] is None or own["limit"] < own[m] for m in ("cut", "binned", "fit"))
        assert f"{100 * channel['precision']['bb']['cut']:.2f} ±" in page
    assert [round(peak["centre"], -1) for peak in results["peaks"].values()] == [80, 90, 120]
    assert page.count("<img") == page.count('src="data:image/png') > 15


def test_yields_are_cross_sections_times_the_luminosity(smoke):
    samples, channels = smoke[1]["samples"], smoke[1]["channels"]
    assert samples["qq"]["cutflow"]["all"] == {
        "events": 6000,
        "yield": pytest.approx(54_000 * 21_600),
    }
    left = samples["WW_lnuqq"]["cutflow"]["visible_mass"]
    assert left["events"] == samples["WW_lnuqq"]["events_selected"]
    assert left["yield"] == pytest.approx(1200 * 21_600 * left["events"] / 500)
    assert channels["mumu"]["precision"]["bb"]["limit"] == pytest.approx((3.8 * 21_600) ** -0.5)
    with_fusion = 23 + 1e3 * samples["fusion_bb"]["generator_cross_section_pb"]
    assert channels["nunu"]["precision"]["bb"]["limit"] == pytest.approx(
        (with_fusion * 21_600) ** -0.5
    )
    assert channels["nunu"]["without_fusion"]["precision"]["bb"]["limit"] == pytest.approx(
        (23 * 21_600) ** -0.5
    )


def test_the_accuracy_is_that_of_the_saved_network_on_unseen_events(smoke):
    out, results = smoke
    channel, training = results["channels"]["mumu"], load_study("holistic", "smoke")[1].training
    scorer, efficiencies = hcol.Scorer(out / channel["network"]["file"]), []
    for label, name in enumerate(channel["test_events"]):
        (rows,) = pq.ParquetFile(open_skim(out / "skim").fileset()[name][0]).iter_batches()
        tested = rows.filter(is_test_event(rows["event_hash"].to_numpy(), training))
        assert len(tested) + channel["network"]["training_events"][label] < len(rows)
        efficiencies.append(np.mean(scorer.score(extended_inputs(tested)).argmax(axis=1) == label))
    assert channel["accuracy"] == pytest.approx(np.mean(efficiencies))


def test_the_combined_workspace_gives_the_reported_fit(smoke):
    out, results = smoke
    workspace = json.loads((out / "workspaces/combined.json").read_bytes())
    assert [own["name"] for own in workspace["channels"]] == [
        "mumu_0",
        "mumu_1",
        "nunu_0",
        "nunu_1",
    ]
    fitted = hcol.fit(workspace, [f"mu_{mode}" for mode in MODES])
    for mode, own in results["combined"]["precision"].items():
        assert fitted.errors[f"mu_{mode}"] == pytest.approx(own["fit"])


def test_the_other_channels_are_marked_as_assumed(smoke):
    rows = smoke[1]["extrapolation"]
    bb = {name: row["precision"]["bb"]["binned"] for name, row in rows.items()}
    assert [name for name, row in rows.items() if not row["assumed"]] == ["mumu", "nunu"]
    assert (bb["ee"], bb["tautau"], bb["qq"]) == pytest.approx(
        (1.1 * bb["mumu"], 1.21 * bb["mumu"], bb["nunu"])
    )
    assert bb.pop("all") == pytest.approx(sum(own**-2 for own in bb.values()) ** -0.5)


def test_too_few_simulated_events_are_null_and_retrain_nothing(copy):
    before, results = models(copy), run(copy, "measurement.min_effective_events=1e6")
    assert models(copy) == before
    for channel in [*results["channels"].values(), results["combined"]]:
        assert {channel["precision"]["bb"][m] for m in ("cut", "binned", "fit")} == {None}
    assert "too few events" in (copy / "report.html").read_text(encoding="utf-8")


def test_a_mode_has_a_fusion_sample_or_the_assumed_gain_never_both(smoke, copy):
    before = smoke[1]["channels"]["nunu"]["precision"]
    channel = run(copy, "samples.fusion_cc=null", "samples.qq.events=100", until="measure")[
        "channels"
    ]["nunu"]
    assert channel["precision"]["cc"]["limit"] == pytest.approx((1.17 * 1.2 * 21_600) ** -0.5)
    assert channel["precision"]["bb"]["limit"] == before["bb"]["limit"]
    # One generated qq event, which fails the preselection, is not an absence of background.
    assert channel["untrained"] == ["qq"] and channel["precision"]["bb"]["cut"] is None


def write_hepmc(path, generator):
    with ExitStack() as cleanup, gzip.open(path, "wb") as file, pyhepmc.open(file, "w") as writer:
        truth = PythiaSource(generator, 5, cleanup).take(20)
        for start, stop in zip(truth.offsets[:-1], truth.offsets[1:], strict=True):
            event, vertex = pyhepmc.GenEvent(), pyhepmc.GenVertex()
            vertex.add_particle_in(pyhepmc.GenParticle((0, 0, 0, 240), 23, 4))
            for i in start + np.flatnonzero(truth.final[start:stop]):
                momentum = truth.px[i], truth.py[i], truth.pz[i], truth.energy[i]
                vertex.add_particle_out(pyhepmc.GenParticle(momentum, truth.pdg[i], 1))
            event.add_vertex(vertex)
            writer.write(event)


def test_the_scaling_stages(smoke, copy, tmp_path):
    (curve,) = run(copy, until="scaling")["curves"].values()
    channel = smoke[1]["channels"]["mumu"]
    assert [p["size"] for p in curve["points"]] == [
        5,
        10,
        20,
        min(channel["network"]["training_events"][:5]),
    ]
    assert curve["points"][-1]["figures"]["accuracy"][0] == channel["accuracy"]
    assert curve["laws"]["accuracy"]["a"][0] < 0

    curves = run(copy, until="inputs")["curves"]
    assert [p["size"] for p in curves["paper inputs"]["points"]] == [
        10,
        curve["points"][-1]["size"],
    ]
    assert curves["extended inputs"] == curve

    settings = load_study("holistic", "smoke")[1]
    for name in channel["test_events"]:
        generator = settings.samples[name].generator
        commands = generator.pythia + settings.simulation.commands
        write_hepmc(
            tmp_path / f"{name}.hepmc.gz", generator.model_copy(update={"pythia": commands})
        )
    pythia, other = (
        own["points"][-1]
        for own in run(copy, f"herwig.folder={tmp_path}", until="herwig")["curves"].values()
    )
    assert pythia["test_events"] == other["test_events"] and pythia["limits"] == other["limits"]
    # These files have no decay vertices, so no b is tagged.
    assert other["figures"]["efficiency/bb"][0] < pythia["figures"]["efficiency/bb"][0]


def test_the_preselection_stage(copy):
    cut, uncut, crossed = (
        own["points"][0] for own in run(copy, until="preselection")["curves"].values()
    )
    assert cut["test_events"] == crossed["test_events"] != uncut["test_events"]
    assert crossed["training_events"] == uncut["training_events"]
    assert uncut["training_events"]["qq"] == 10 and uncut["limits"]["bb"] == pytest.approx(
        cut["limits"]["bb"], rel=0.1
    )


@pytest.mark.gpu
@pytest.mark.card
def test_it_trains_and_scores_on_a_gpu(tmp_path):
    options = ["--set", "channels.nunu=null", "--device", "cuda", "--workers", "0"]
    assert main(["run", "holistic", "--preset", "smoke", "--out", str(tmp_path), *options]) == 0
    assert (
        json.loads((tmp_path / "results.json").read_bytes())["channels"]["mumu"]["accuracy"] > 0.4
    )


def test_ones_own_files_feed_a_study(data, tmp_path):
    samples = {
        name: {
            "channel": "mumu",
            "process": process,
            "cross_section_pb": pb,
            "files": str(data / f"delphes/{name}.root"),
        }
        for name, process, pb in (
            ("cepc_mumuH_bb", "bb", 3.8e-3),
            ("cepc_ZZ_mumuqq", "Z pairs", 0.051),
        )
    }
    study = tmp_path / "own.yaml"
    study.write_text(yaml.safe_dump({"study": "holistic", "samples": samples}))
    (channel,) = run(tmp_path / "out", study=study)["channels"].values()
    assert channel["migration"]["classes"] == ["bb", "Z pairs"] and channel["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("samples.mumuH_bb.fusion=true", "channel nunu"),
        ("samples.qq={files: a.root, cross_section_pb: null}", "needs `cross_section_pb`"),
        ("channels={mumu: null, nunu: null}", "none is in one of"),
        ("training.test_fraction=0", "test_fraction"),
        ("detector.layout=pfnano", "whole events"),
    ],
)
def test_bad_settings(override, message):
    with pytest.raises(InputError, match=message):
        load_study("holistic", "smoke", [override])


def test_the_herwig_stage_asks_for_its_files_before_any_work(tmp_path, capsys):
    assert main(["run", "holistic", "--out", str(tmp_path / "out"), "--until", "herwig"]) == 1
    assert "herwig_samples" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_full_preset_has_the_papers_sizes():
    settings = load_study("holistic", "full")[1]
    trained = settings.samples["mumuH_bb"].events * settings.simulation.scale * 0.5 * 0.97
    assert trained > settings.channels["mumu"].events_per_class == 1_000_000
    assert (settings.training.network, settings.training.epochs) == ("full", 30)

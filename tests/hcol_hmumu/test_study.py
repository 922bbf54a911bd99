"""The whole study, from generated events to the report, checked against its own stored files."""

import html
import json
import re
import shutil

import dcor
import numpy as np
import pyarrow.parquet as pq
import pyhf
import pytest
import uproot
import yaml

from hcol.cli.main import main
from hcol.engine.skims.reading import open_skim
from hcol.engine.stored_outputs import load_output
from hcol.learn.discriminators.interface import load_discriminator
from hcol.stats.peak_search.search import Spurious
from hcol_hmumu.settings import Categories
from hcol_hmumu.stages import fill
from hcol_hmumu.stages.categorise import fold_boundaries
from hcol_hmumu.stages.fit import why_meaningless
from hcol_hmumu.stages.models import Models, input_columns

pytest.importorskip("pythia8mc")
pytestmark = pytest.mark.xdist_group("hmumu")


def run(study, out, *options):
    assert (
        main(
            ["run", str(study), "--preset", "smoke", "--out", str(out), "--workers", "0", *options]
        )
        == 0
    )
    return json.loads((out / "results.json").read_bytes())


def columns(folder, sample):
    table = pq.read_table(open_skim(folder).fileset()[sample], partitioning=None)
    return {name: table[name].to_numpy() for name in table.column_names}


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    out = tmp_path_factory.mktemp("hmumu")
    return out, run("hmumu", out, "--workers", "2")


def test_every_discriminator_is_reported(smoke):
    out, results = smoke
    names = [(row["name"], row["features"]) for row in results["discriminators"]]
    assert names == [(n, f) for n in ("bdt", "dnn", "disco_dnn", "disco_bdt") for f in "SJ"]
    page = (out / "report.html").read_text(encoding="utf-8")
    for row in results["discriminators"]:
        assert 0.55 < row["auc"] < 0.85
        assert 1 < row["significance_floating"] < row["significance"] < 4
        assert f"{row['significance']:.2f} ±" in page
    assert page.count("<img") == page.count('src="data:image/png') > 10


def test_yields_are_cross_section_times_luminosity_times_efficiency(smoke):
    out, results = smoke
    selected = len(columns(out / "skim", "ggH")["mass"])
    expected = 48.58e3 * 2.176e-4 * 137 * selected / 900
    for row in results["discriminators"]:
        assert sum(c["yields"]["ggH"] for c in row["categories"]) == pytest.approx(
            expected, rel=1e-4
        )


def test_auc_and_dependence_follow_from_the_stored_scores(smoke):
    out, results = smoke
    row = results["discriminators"][5]
    scores = {name: columns(out / "scores", name) for name in results["samples"]}
    signal, background = (
        np.concatenate(
            [
                [
                    scores[n]["disco_dnn_J"],
                    scores[n]["mass"],
                    scores[n]["weight"] * results["samples"][n]["scale_per_fb"],
                ]
                for n in names
            ],
            axis=1,
        )
        for names in (["ggH", "VBF"], ["DY", "tt"])
    )
    wins = (np.sign(signal[0][:, None] - background[0]) + 1) / 2
    assert row["auc"] == pytest.approx(
        signal[2] @ wins @ background[2] / signal[2].sum() / background[2].sum()
    )
    repeats = np.rint(10 * signal[2] / signal[2].min()).astype(int)
    reference = dcor.distance_correlation(
        *(np.repeat(each, repeats) for each in signal[:2]), method="naive"
    )
    assert row["dcor_signal"] == pytest.approx(reference, rel=0.02)
    assert 0 < row["dependence"]["signal"]["dcor_error"] < row["dcor_signal"]


def test_the_scan_at_the_studys_own_strength_is_its_first_fold(smoke):
    out, results = smoke
    models = Models.load(out)
    for trial in results["strength_scan"]:
        scored = columns(out / "scores", "ggH"), columns(out / "scores", "DY")
        signal, background = (own[f"{trial['name']}_J"][own["fold"] == 0] for own in scored)
        # The two smaller samples are left out here.
        assert trial["auc"] == pytest.approx((signal[:, None] > background).mean(), abs=0.04)
        (model,) = (own for own in models.models if own.label == f"{trial['name']}_J")
        assert trial["strength"] == model.strengths[0]
    assert len(results["strength_scan"]) == 2


def test_auc_and_dependence_are_measured_on_a_bounded_sample(smoke, tmp_path):
    out = shutil.copytree(smoke[0], tmp_path / "out")
    run("hmumu", out, "--set", "independence.max_events=200", "--until", "evaluate")
    evaluation = json.loads((out / "evaluation.json").read_bytes())["models"]["bdt_S"]
    for role, own in evaluation["dependence"].items():
        assert (
            150 < own["events"] < 250 < smoke[1]["discriminators"][0]["dependence"][role]["events"]
        )


def test_each_event_is_scored_by_the_model_of_its_fold(smoke):
    out, _ = smoke
    skimmed, scored, models = (
        columns(out / "skim", "DY"),
        columns(out / "scores", "DY"),
        Models.load(out),
    )
    folds = models.folds.of(skimmed["event_hash"])
    for model in models.models:
        inputs = np.stack([skimmed[name] for name in input_columns(model.features)], 1, dtype="f4")
        by_fold = np.array([load_discriminator(out / file).score(inputs) for file in model.files])
        np.testing.assert_allclose(
            scored[model.label], by_fold[folds, np.arange(len(folds))], atol=1e-6
        )


def test_pyhf_gives_the_same_significance(smoke):
    out, results = smoke
    workspace = pyhf.Workspace(
        json.loads((out / "workspaces/disco_dnn_J_expected_known.json").read_bytes())
    )
    assert set(workspace.channel_nbins.values()) == {800}
    model = workspace.model()
    arguments = (
        model.config.suggested_init(),
        model.config.suggested_bounds(),
        model.config.suggested_fixed(),
    )
    q0 = pyhf.infer.test_statistics.q0(0, workspace.data(model), model, *arguments)
    assert results["discriminators"][5]["significance"] == pytest.approx(np.sqrt(q0), rel=5e-3)


def test_a_rerun_repeats_only_what_changed(smoke, tmp_path, capsys):
    out, results = shutil.copytree(smoke[0], tmp_path / "moved"), smoke[1]
    assert run("hmumu", out) == results
    assert "done" not in capsys.readouterr().err
    main(
        [
            "run",
            "hmumu",
            "--preset=smoke",
            f"--out={out}",
            "--workers=0",
            "--until=fit",
            "--set=luminosity_fb=548",
        ]
    )
    repeated = [
        line.split(":")[0] for line in capsys.readouterr().err.splitlines() if "done" in line
    ]
    assert repeated == ["fill", "fit"]
    fitted = json.loads((out / "fits.json").read_bytes())["models"]["bdt_S"]
    assert fitted["significance"] == pytest.approx(
        2 * results["discriminators"][0]["significance"], rel=0.02
    )


def test_drell_yan_has_its_k_factor(smoke):
    out, results = smoke
    generated = json.loads((out / "samples/samples.json").read_bytes())["samples"]["DY"]
    expected = 1.33 * generated["cross_section_pb"] * 137e3
    assert results["samples"]["DY"]["cutflow"]["all"]["yield"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("signal", "noise", "is_null"),
    [(0.9, 0.1, False), (4, 1.5, False), (1.1, 0.3, True), (-5, 1.5, True)],
)
def test_the_rule_for_a_spurious_signal(signal, noise, is_null):
    assert bool(why_meaningless(Spurious(signal, noise, 0))) == is_null


def test_a_model_that_sculpts_a_peak_has_no_significance(smoke, tmp_path, monkeypatch, capsys):
    def sculpted(*arguments):
        histograms = expected_yields(*arguments)
        view = histograms["disco_dnn_J"].view()
        signal, background = view[0, 0], view[2, 0]
        background.value[...] += 300 * signal.value
        return histograms

    expected_yields = fill.expected_yields
    monkeypatch.setattr(fill, "expected_yields", sculpted)
    out = shutil.copytree(smoke[0], tmp_path / "out")
    results = run("hmumu", out, "--set=luminosity_fb=138")
    (row,) = (row for row in results["discriminators"] if row["significance_null_reason"])
    assert (row["name"], row["features"]) == ("disco_dnn", "J")
    assert row["significance"] is row["significance_floating"] is row["significance_error"] is None
    gains = results["gain_from_substructure"]
    assert [gain["name"] for gain in gains if gain["significance"] is None] == ["disco_dnn"]
    page = html.unescape((out / "report.html").read_text(encoding="utf-8"))
    assert row["significance_null_reason"] in page and "do not quote" in page
    assert capsys.readouterr().out.count("sculpted") == 2


def test_a_folds_boundaries_ignore_its_own_events():
    rng = np.random.default_rng(0)
    signal, background = rng.random((3, 50)) * np.arange(50), 100 + rng.random((3, 50))
    settings = Categories(min_effective_events=1)
    before = fold_boundaries(signal, background, background, settings)
    signal[0, 20] += 30
    assert fold_boundaries(signal, background, background, settings)[0] == before[0] != []


def rewrite(source, path, without, rows=slice(None), **replaced):
    """A copy of some events, less the branches whose names begin as `without` says."""
    with uproot.open(source) as file, uproot.recreate(path) as copy:
        names = [name for name in file["Events"].keys() if not name.startswith(("n", *without))]  # noqa: SIM118
        branches = file["Events"].arrays(names, how=dict) | replaced
        copy.mktree("Events", {name: values[rows] for name, values in branches.items()})


@pytest.fixture(scope="module")
def own_study(smoke, tmp_path_factory):
    """A user's study, with files, data and systematics."""
    folder, samples = tmp_path_factory.mktemp("própria análise"), smoke[0] / "samples"
    rewrite(next(samples.glob("DY/*.root")), folder / "data.root", ["genWeight"])
    rewrite(next(samples.glob("DY/*.root")), folder / "again.root", ["genWeight"], slice(0, 901))
    (folder / "data.json").write_text('{"SingleMuon": ["again.root"], "DoubleMuon": ["data.root"]}')
    study = {
        "study": "hmumu",
        "luminosity_fb": 0.08,
        "samples": {
            "<b>H $x_": {"role": "signal", "files": [str(samples / "ggH")], "cross_section_pb": 5},
            "_DY*": {
                "role": "background",
                "files": [f"{samples}/DY/*.root"],
                "cross_section_pb": 15,
            },
            "Run 2018": {"role": "data", "files": "data.json"},
        },
        "corrections": {
            "weight_variations": {"trigger": {"up": 1.02, "down": 0.97}},
            "shifts": {
                "jet_scale": {"objects": "jet", "size": 0.05},
                "muon_scale": {"objects": "muon", "size": 0.003},
            },
        },
        "features": "S",
        "training": {"discriminators": "disco_bdt", "max_dcor": 0.5},
        "fit": {"blind_window": [120, 130]},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    return folder / "study.yaml", folder / "out", run(folder / "study.yaml", folder / "out")


def test_systematics_arrive_as_modifiers(own_study):
    _, out, _ = own_study
    workspace = pyhf.Workspace(
        json.loads((out / "workspaces/disco_bdt_S_expected_floating.json").read_bytes())
    )
    assert {("trigger", "normsys"), ("jet_scale", "normsys"), ("muon_scale", "histosys")} <= set(
        workspace.modifiers
    )
    signal = load_output(out / "histograms/mass.hcol")["disco_bdt_S"]["<b>H $x_", :, ::sum, :]
    assert signal["trigger_down", :].sum().value / signal[
        "nominal", :
    ].sum().value == pytest.approx(0.97)
    up, nominal = (
        np.average(signal.axes["mass"].centers, weights=signal[v, :].values())
        for v in ("muon_scale_up", "nominal")
    )
    assert up / nominal == pytest.approx(1.003, abs=1e-3)
    assert "No jet ID is applied" in (out / "report.html").read_text(encoding="utf-8")
    assert "<b>H" not in (out / "report.html").read_text(encoding="utf-8")


def counts_in(content):
    if isinstance(content, dict | list):
        values = content.values() if isinstance(content, dict) else content
        return [counts_in(value) for value in values]
    return None if isinstance(content, str) else content


def test_data_stay_blinded_until_the_study_file_says_otherwise(own_study):
    study, out, results = own_study

    def observed_events():
        workspace = json.loads((out / "workspaces/disco_bdt_S_observed_floating.json").read_bytes())
        return sum(sum(channel["data"]) for channel in workspace["observations"])

    mass = columns(out / "skim", "Run 2018")["mass"]
    assert results["discriminators"][0]["observed"] is None
    assert results["inference"]["data"] == "expected"
    sidebands = ((mass < 120) | (mass >= 130)).sum()
    assert observed_events() == results["samples"]["Run 2018"]["events_selected"] == sidebands
    *rows, last = results["samples"]["Run 2018"]["cutflow"].values()
    assert (last["events"], {count for row in rows for count in row.values()}) == (
        sidebands,
        {None},
    )
    skimmed = open_skim(out / "skim").summary["datasets"]["Run 2018"]
    assert len(mass) == results["samples"]["_DY*"]["events_selected"]
    assert skimmed["duplicates_dropped"] == (columns(out / "skim", "_DY*")["event"] <= 901).sum()
    for total in (skimmed["events_read"], skimmed["cutflow"]["mass_window"]["events"]):
        assert f">{total:,}<" not in (out / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"\d", json.dumps(counts_in(results["inputs"]["Run 2018"])))
    stored = load_output(out / "histograms/mass.hcol")["disco_bdt_S"]["Run 2018", :, :, :].sum()
    assert stored.value == stored.variance == sidebands
    assert "Run 2018" not in load_output(out / "histograms/scores.hcol")

    unblinded = run(study, out, "--set", "fit.blinded=false")
    assert observed_events() == unblinded["samples"]["Run 2018"]["events_selected"] == len(mass)
    assert unblinded["samples"]["Run 2018"]["cutflow"]["distinct_events"]["events"] == len(mass)
    fitted = unblinded["discriminators"][0]["observed"]
    assert abs(fitted["mu"]) < 4 * fitted["mu_error"]
    assert unblinded["inference"]["interval"]["mu"] == pytest.approx(fitted["mu"], abs=1e-3)


def test_chunks_and_workers_do_not_change_the_result(own_study, tmp_path):
    study, _, results = own_study
    chunked = run(study, tmp_path, "--chunk-size", "170")["discriminators"][0]
    for key in ("auc", "dcor_background", "significance", "significance_floating"):
        assert chunked[key] == pytest.approx(results["discriminators"][0][key], rel=1e-6)


def test_an_untidy_study(smoke, tmp_path, capsys):
    """Mixed layouts, negative weights, empty selections, a lost file and hardly any luminosity."""
    samples = smoke[0] / "samples"
    (source,), count = samples.glob("DY/*.root"), smoke[1]["samples"]["DY"]["events_read"]
    weights = np.resize(np.float32([-1, 1, 1, 1]), count)
    rewrite(source, tmp_path / "plain.root", ["PFCands", "JetPFCands"], genWeight=weights)
    selected = columns(smoke[0] / "skim", "DY")["event"]
    failing = ~np.isin(np.arange(count) + 1, selected)
    rewrite(source, tmp_path / "failing.root", [], failing)
    rewrite(source, tmp_path / "data.root", ["genWeight"], failing)
    (tmp_path / "broken.root").write_bytes(source.read_bytes()[:5000])
    study = {
        "study": "hmumu",
        "luminosity_fb": 0.001,
        "samples": {
            "H": {"role": "signal", "files": str(samples / "ggH"), "cross_section_pb": 0.01},
            "DY": {"role": "background", "files": "plain.root", "cross_section_pb": 15},
            "none": {"role": "background", "files": "failing.root", "cross_section_pb": 15},
            "data": {"role": "data", "files": ["data.root", "broken.root"]},
        },
        "selection": {"mass_bin_width": 0.5},
        "training": {"discriminators": "bdt"},
    }
    (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    out = tmp_path / "out"
    (row,) = run(path, out, "--skip-bad-files")["discriminators"]
    assert f"skipped {tmp_path / 'broken.root'}" in capsys.readouterr().err
    assert "lower luminosity_fb" in (out / "report.html").read_text(encoding="utf-8")
    assert (row["features"], row["observed"]) == ("S", None)

    signal, background = (columns(out / "scores", name) for name in ("H", "DY"))
    wins = (np.sign(signal["bdt_S"][:, None] - background["bdt_S"]) + 1) / 2
    assert row["auc"] == pytest.approx(np.average(wins.mean(axis=0), weights=background["weight"]))
    expected = 15 * weights[selected - 1].sum() / weights.sum()
    assert sum(each["yields"]["DY"] for each in row["categories"]) == pytest.approx(expected)

    command = ["run", str(path), "--preset=smoke", f"--out={out}", "--workers=0"]
    trained = {path: path.stat().st_mtime_ns for path in out.glob("models/*fold*")}
    changes = ["--set=samples.data=null", "--set=samples.DY.rate_uncertainty=0.1"]
    assert main([*command, "--until=train", *changes]) == 0
    assert trained == {path: path.stat().st_mtime_ns for path in out.glob("models/*fold*")}
    assert main([*command, "--until=train", *changes, "--set=selection.jet_pt=30"]) == 0
    assert not any(path.exists() for path in trained)
    assert main(command) == 1
    assert main([*command, "--skip-bad-files", f"--set=samples.none.files={tmp_path}/no.root"]) == 1
    assert "nothing is left of the sample 'none'" in capsys.readouterr().err

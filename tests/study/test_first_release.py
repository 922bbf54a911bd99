"""A folder that hcol 0.1.0 wrote: a small H → μμ study, less its report and larger workspaces."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

import hcol
from hcol.engine.skims import open_skim
from hcol.engine.stored_outputs import load_output
from hcol.learn.discriminators.interface import load_discriminator
from hcol.study import Execution, first_release, generating, skimmed
from hcol.study.running import run_study
from hcol.study.study_file import load_study


@pytest.fixture
def out(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("written_by_0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    libraries = json.loads((tmp_path / "libraries.json").read_text())
    monkeypatch.setattr(first_release, "version_of", libraries.get)
    monkeypatch.setattr(first_release, "_sources", first_release._sources.__wrapped__)
    return tmp_path / "out"


@pytest.fixture
def same_rounding(monkeypatch):
    """0.1.0 rounded its features otherwise, which alone makes its models' inputs differ."""
    whole = skimmed.rows_fingerprint
    monkeypatch.setattr(
        skimmed, "rows_fingerprint", lambda parts, _: whole(parts, ["event_hash", "weight"])
    )


def made(out):
    paths = [*out.glob("samples/*/*"), *out.glob("models/*-*")]
    return {path.relative_to(out).as_posix(): path.stat().st_mtime_ns for path in paths}


def rerun(out, *overrides, until="train"):
    study, settings = load_study(str(out.parent / "study.yaml"), "quick", list(overrides))
    quiet = SimpleNamespace(start=lambda stage: lambda *_: None, finish=lambda *_, **__: None)
    run_study(study, settings, out, Execution(), quiet, until)
    return made(out)


def test_everything_in_it_opens(out):
    skim = open_skim(out / "skim")
    rows = sum(pq.read_table(parts).num_rows for parts in skim.fileset().values())
    assert rows == skim.summary["events_selected"] == 275
    scores = load_output(out / "histograms/scores.hcol")
    assert sum(each["bdt_S", :, :].sum().value for each in scores.values()) == pytest.approx(rows)
    assert all(load_output(path) for path in out.glob("histograms/*.hcol"))
    models = json.loads((out / "models/models.json").read_text())["models"]
    assert all(load_discriminator(out / file, "cpu") for own in models for file in own["files"])
    stated = json.loads((out / "results.json").read_text())["discriminators"][0]["significance"]
    fitted = hcol.fit(json.loads((out / "workspaces/bdt_S_expected_known.json").read_text()))
    assert fitted.significance == pytest.approx(stated, rel=1e-4)


def test_the_same_events_are_selected_and_its_models_are_kept_beside_new_ones(out, monkeypatch):
    monkeypatch.setattr(generating, "_generate", None)

    def rows():
        return pq.read_table(sorted(out.glob("skim/events/*/*.parquet"))).sort_by("event_hash")

    files, old = made(out), rows()
    assert rerun(out).items() > files.items()
    new = rows()
    assert new.schema.types == old.schema.types and new.column_names == old.column_names
    assert new["event_hash"] == old["event_hash"]
    for name in old.column_names:
        assert new[name].to_pylist() == pytest.approx(old[name].to_pylist(), rel=1e-6, abs=1e-6)


def test_its_samples_and_models_are_used_as_they_are(out, monkeypatch, same_rounding):
    monkeypatch.setattr(generating, "_generate", None)
    before = made(out)
    assert len(before) == 14 and rerun(out) == rerun(out) == before


def test_a_k_factor_keeps_the_samples_and_trains_anew_beside_the_old_models(
    out, monkeypatch, same_rounding
):
    monkeypatch.setattr(generating, "_generate", None)
    before = made(out)
    after = rerun(out, "samples.DY.k_factor=1.33")
    assert after.items() > before.items()
    assert {name.partition("/")[0] for name in after.keys() - before} == {"models"}


def test_other_settings_never_get_its_samples_and_never_delete_them(out, same_rounding):
    before = made(out)
    after = rerun(out, "samples.ggH.events=20", until="simulate")
    assert after.items() > before.items()
    assert {name.rpartition("/")[0] for name in after.keys() - before} == {"samples/ggH"}
    assert rerun(out).items() == before.items()


def test_what_cannot_be_vouched_for_is_made_again_and_still_kept(out, monkeypatch):
    monkeypatch.setattr(first_release, "version_of", lambda library: "another")
    before = made(out)
    after = rerun(out, until="simulate")
    assert after.items() > before.items() and len(after) == len(before) + 4

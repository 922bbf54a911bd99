import json

import matplotlib.figure
import numpy as np
import pytest

import hcol
from bench.peers.pyhf_fits import modifier, sample, workspace
from hcol.cli.main import main
from hcol.report import fit_plots
from hcol.stats.yields import yields
from tests.stats.random_workspaces import counting

RATE = modifier("$\\bad{$ <b>", "normsys", {"lo": 0.9, "hi": 1.1})


def fresh_axes():
    return matplotlib.figure.Figure().subplots()


def test_the_page_has_every_part_and_keeps_names_as_text(tmp_path, capsys):
    spec = counting([12, 3], [50, 60], [70, 58], RATE)
    spec["channels"][0]["samples"][1]["name"] = "_$\\bad{$ <script>"
    (path := tmp_path / "model.json").write_text(json.dumps(spec))
    assert main(["fit", str(path), "--report", str(tmp_path / "page.html")]) == 0
    page, result = (tmp_path / "page.html").read_text("utf-8"), hcol.fit(spec)
    assert f"{result.mu:.2f} ± {result.mu_error:.2f}" in page
    captions = ["all, before", "all, after", "Pulls", "Correlations", "The largest", "The profile"]
    assert all(f"<figcaption>{each}" in page for each in [*captions, "CLs"])
    assert "<script>" not in page
    assert "<b>" not in page


def test_a_workspace_without_a_signal_has_a_page(tmp_path):
    spec = workspace({"all": ([sample("background", [50], RATE)], [60])})
    (path := tmp_path / "model.json").write_text(json.dumps(spec))
    assert main(["fit", str(path), "--report", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "there is no signal" in page
    assert "Goodness of fit" in page
    assert "upper limit" not in page


def test_the_stack_the_band_and_the_ratio_are_the_yields():
    backgrounds = [sample(f"b{k}", [k + 1, 1, 0], RATE) for k in range(11)]
    signal = sample("signal", [1, 9, 0], modifier("mu", "normfactor"))
    spec = workspace({"all": ([signal, *backgrounds], [70, 25, 0])})
    found, axes = yields(spec, binning={"all": ([0, 1, 3, 4], "$m_T$")}), fresh_axes()
    ratio, region = fit_plots.draw_yields(axes, found, "all"), found["all"]
    *layers, band = (patch.get_data() for patch in axes.patches)
    assert np.max([each.values for each in layers], axis=0) == pytest.approx(region.total)
    assert band.values - band.baseline == pytest.approx(2 * region.error)
    points = ratio.containers[0].lines[0].get_xydata()[:2]
    assert points == pytest.approx(np.c_[[0.5, 2], region.data[:2] / region.total[:2]])
    legend = axes.get_legend()
    names = [text.get_text() for text in legend.get_texts()]
    assert (names[2], names[3], names[-1]) == ("signal", "b10", "Other")
    # Each name has the colour of the layer that holds its events.
    heights = {p.get_facecolor(): p.get_data() for p in axes.patches}
    for name, handle in zip(names[2:-1], legend.legend_handles[2:], strict=False):
        layer = heights[handle.get_facecolor()]
        assert layer.values - layer.baseline == pytest.approx(region.samples[name])

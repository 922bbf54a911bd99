import json
import pickle

import hist
import numpy as np
import pyhf
import pytest

import hcol
from hcol.errors import InputError
from hcol.stats.regions import pair_variations


def histogram(contents, edges=None, storage=None):
    """`contents` is by "process" or "process/variation". With `edges`, it has the flow bins too."""
    places = [(*key.split("/"), "nominal")[:2] for key in contents]
    bins = len(next(iter(contents.values())))
    made = hist.Hist(
        hist.axis.StrCategory(list(dict.fromkeys(p for p, _ in places)), name="process"),
        hist.axis.StrCategory(list(dict.fromkeys(v for _, v in places)), name="variation"),
        hist.axis.Variable(range(bins + 1) if edges is None else edges, name="x", label="X"),
        storage=storage or hist.storage.Weight(),
    )
    for (process, variation), values in zip(places, contents.values(), strict=True):
        view = made.view(flow=edges is not None)
        cell = made.axes[0].index(process), made.axes[1].index(variation)
        view["value"][cell], view["variance"][cell] = values, 0.04 * np.abs(values)
    return made


def build(contents, **options):
    contents = {"s": [2, 6], "b": [30, 10]} | contents
    return hcol.build_workspace({"r": histogram(contents)}, **{"signal": "s"} | options)


def modifiers(workspace, process, region=0):
    (sample,) = (s for s in workspace["channels"][region]["samples"] if s["name"] == process)
    return {f"{each['type']} {each['name']}": each["data"] for each in sample["modifiers"]}


def cabinetrys(regions, sides, folder, signal, data, luminosity):
    """`sides` has the down and up label of each variation."""
    cabinetry = pytest.importorskip("cabinetry")
    processes = list(next(iter(regions.values())).axes["process"])
    config = {
        "General": {"HistogramFolder": folder, "Measurement": "m", "POI": "mu"},
        "Regions": [{"Name": name} for name in regions],
        "Samples": [{"Name": name, "Data": name == data} for name in processes],
        "NormFactors": [{"Name": "mu", "Samples": signal}],
        "Systematics": [],
    }
    for name, labels in sides.items():
        systematic = {"Name": name, "Type": "NormPlusShape", "Down": {"Symmetrize": not labels[0]}}
        first = next(iter(regions.values()))
        systematic["Samples"] = [p for p in processes if first[p, labels[1], :].values().any()]
        config["Systematics"].append(systematic)
    for region, sample in ((r, s) for r in config["Regions"] for s in config["Samples"]):
        wanted = [({}, None, "nominal")] + [
            (systematic, side, label)
            for systematic in config["Systematics"]
            for side, label in zip(("Down", "Up"), sides[systematic["Name"]], strict=True)
            if label
        ]
        for systematic, side, label in wanted:
            one = regions[region["Name"]][sample["Name"], label, :]
            name = cabinetry.histo.name(region, sample, systematic, template=side)
            arrays = one.axes[0].edges, one.values(), np.sqrt(one.variances())
            cabinetry.histo.Histogram.from_arrays(*arrays).save(folder / f"{name}_modified")
    sizes = {"Up": {"Normalization": luminosity}, "Down": {"Normalization": -luminosity}}
    config["Systematics"].append({"Name": "luminosity", "Type": "Normalization", **sizes})
    return cabinetry.workspace.build(config)


def assert_same_likelihood(*workspaces):
    spaces = [pyhf.Workspace(json.loads(json.dumps(each))) for each in workspaces]
    ours, theirs = models = [each.model() for each in spaces]
    assert ours.config.par_names == theirs.config.par_names
    start, rng = np.array(ours.config.suggested_init()), np.random.default_rng(0)
    for _ in range(5):
        x = start + rng.uniform(-1, 1, len(start)) * (1.5 - 1.4 * start)
        found = [m.logpdf(x, s.data(m))[0] for m, s in zip(models, spaces, strict=True)]
        assert found[0] == pytest.approx(found[1], rel=1e-10)


def test_gives_cabinetrys_likelihood(tmp_path):
    rng = np.random.default_rng(0)
    sides = {"jes": ("jes_down", "jes_up"), "jer": (None, "jer_up"), "herwig": (None, "herwig")}

    def region(bins):
        contents = {name: rng.uniform(20, 90, bins) for name in ("s", "b")}
        contents["data"] = rng.poisson(contents["s"] + contents["b"])
        for key in ("s/jes_up", "s/jes_down", "b/jes_up", "b/jes_down", "b/jer_up", "s/herwig"):
            contents[key] = contents[key[0]] * rng.uniform(0.9, 1.15, bins)
        return histogram(contents)

    regions = {"wide": region(4), "count": region(1)}
    ours = hcol.build_workspace(regions, signal="s", luminosity=0.02)
    assert_same_likelihood(ours, cabinetrys(regions, sides, tmp_path, "s", "data", 0.02))
    assert ours.notes == []


def test_the_analysis_grand_challenge(data, tmp_path):
    stored = json.loads((data / "workspaces/agc_histograms.json").read_text())
    regions = {}
    for region in ("4j1b", "4j2b"):
        keys = [key[5:] for key in stored if key.startswith(region)]
        processes = [key for key in keys if not any(key.startswith(f"{k}_") for k in keys)]
        contents = {
            key.replace(f"{process}_", f"{process}/"): stored[f"{region}_{key}"]["contents"]
            for process in processes
            for key in keys
            if key.startswith(process)
        }
        regions[region] = histogram(contents, stored[f"{region}_ttbar"]["edges"])
    options = {"signal": "ttbar", "data": "pseudodata", "luminosity": 0.03}
    ours = hcol.build_workspace(regions, rebin=range(110, 551, 40), **options)
    paired = [*(f"btag_var_{k}" for k in range(4)), "scale_var"]
    sides = {name: (f"{name}_down", f"{name}_up") for name in paired}
    sides |= {"scale": ("scaledown", "scaleup"), "ME_var": (None, "ME_var")}
    sides |= {name: (None, f"{name}_up") for name in ("pt_res", "pt_scale")}
    sides["PS_var"] = None, "PS_var"
    coarse = {name: each[:, :, 110j :: hist.rebin(2)] for name, each in regions.items()}
    theirs = cabinetrys(coarse, sides, tmp_path, *options.values())
    assert_same_likelihood(ours, theirs)
    assert hcol.fit(ours).mu == pytest.approx(hcol.fit(theirs).mu, abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["aUp", "aDown"], {"a": ["aDown", "aUp"]}),
        (["up_hf", "down_hf"], {"hf": ["down_hf", "up_hf"]}),
        (["pileup_up", "pileup_down"], {"pileup": ["pileup_down", "pileup_up"]}),
        (["jes_up", "jes_dn"], {"jes": ["jes_dn", "jes_up"]}),
        (["jesUP", "jesdown"], {"jes": ["jesdown", "jesUP"]}),
        (["alphaPlus", "alphaMinus"], {"alpha": ["alphaMinus", "alphaPlus"]}),
        (["scaleup", "scaledown"], {"scale": ["scaledown", "scaleup"]}),
        (["pileup", "a_down"], {"pileup": [None, "pileup"], "a": ["a_down", None]}),
    ],
)
def test_the_ways_to_name_two_sides(labels, expected):
    assert pair_variations(["nominal", *labels]) == expected


def test_one_sided_and_two_point_variations():
    contents = {"b/a_down": [33, 11], "other": [4, 6]}
    found = build(contents, two_point={"shower": {"s": "other"}}, unmirrored="shower")
    assert [sample["name"] for sample in found["channels"][0]["samples"]] == ["s", "b"]
    assert modifiers(found, "b")["normsys a"] == pytest.approx({"lo": 1.1, "hi": 0.9})
    assert modifiers(found, "s")["normsys shower"] == {"lo": 1, "hi": 1.25}
    assert modifiers(found, "s")["histosys shower"] == {"lo_data": [2, 6], "hi_data": [3.2, 4.8]}
    assert "histosys a" not in modifiers(build(contents, rate_only=["a"]), "b")
    assert "normsys a" not in modifiers(build(contents, shape_only=["a"]), "b")


def test_a_variation_without_a_positive_factor_is_kept_whole():
    first = histogram({"s": [2, 6], "s/a_up": [3, 7], "s/a_down": [0, 0], "b": [9, 9]})
    second = histogram({"s": [2, 6], "s/a_up": [3, 7], "s/a_down": [1, 5], "b": [9, 9]})
    found = hcol.build_workspace({"1": first, "2": second}, signal="s", statistics=False)
    shape = {"lo_data": [0, 0], "hi_data": [3, 7]}
    assert modifiers(found, "s") == {"histosys a": shape, "normfactor mu": None}
    assert "kept whole" in found.notes[0]


@pytest.mark.parametrize(
    ("rebin", "flow", "edges", "values"),
    [
        (None, False, [0, 1, 2, 3], [2, 4, 8]),
        (None, True, [0, 1, 2, 3], [3, 4, 24]),
        (2, False, [0, 2, 3], [6, 8]),
        ({"r": [1, 2]}, False, [1, 2], [4]),
        ([1, 2], True, [1, 2], [31]),
        ([1, 2, 3], True, [1, 2, 3], [7, 24]),
    ],
)
def test_rebinning_and_flow(rebin, flow, edges, values):
    made = histogram({"s": [1, 2, 4, 8, 16]}, edges=[0, 1, 2, 3]).project(
        "x", "variation", "process"
    )
    found = hcol.build_workspace({"r": made}, signal="s", rebin=rebin, flow=flow)
    assert found["channels"][0]["samples"][0]["data"] == values
    assert modifiers(found, "s")["staterror staterror_r"] == pytest.approx(0.2 * np.sqrt(values))
    assert found.binning["r"].edges.tolist() == edges


def test_an_open_last_bin_is_rebinned_and_drawn():
    from matplotlib.figure import Figure

    from hcol.report.fit_plots import draw_yields
    from hcol.stats.yields import yields

    made = histogram({"s": [0, 1, 2, 4, 0], "b": [0, 9, 9, 9, 0]}, edges=[0, 1, 2, np.inf])
    found = hcol.build_workspace({"r": made}, signal="s", rebin=[0, 2, np.inf])
    assert found["channels"][0]["samples"][0]["data"] == [3, 4]
    assert draw_yields(Figure().subplots(), yields(found), "r").get_xlim() == (0, 4)


def test_one_histogram_with_regions_and_no_variations():
    made = hist.Hist.new.StrCat(["a", "b"], name="region").StrCat(["s"], name="process")
    made = made.IntCat([4, 5], name="jets").Double().fill(["a", "b", "b"], "s", [4, 5, 5])
    found = hcol.build_workspace(made, signal="s")
    assert found["observations"] == [{"name": "a", "data": [1, 0]}, {"name": "b", "data": [0, 2]}]


def test_pyhf_takes_regions_and_variations_of_any_name():
    made = histogram({"s": [2, 6], "b": [30, 10]})
    found = hcol.build_workspace(
        dict.fromkeys(["e/mu", "e%2Fmu", "e_mu"], made), signal="s", rates={"W/Z": {"b": 0.1}}
    )
    assert pyhf.Workspace(found).model().config.npars == 2 + 3 * 2


def test_asimov_data_where_there_are_none_or_they_are_blinded():
    for found in (
        build({}),
        build({"data": [1, 1]}, blind=True),
        build({"data": [1, 1]}, data=None),
    ):
        assert found["observations"][0]["data"] == [32, 16]
        assert "Asimov" in hcol.fit(found).notes[0]
    assert build({"data": [0, 0]})["observations"][0]["data"] == [0, 0]
    assert build({"B": [1, 2], "C": [3, 4]}, data=["B", "C"])["observations"][0]["data"] == [4, 6]


def test_free_factors_and_rates_are_fitted_far_from_one():
    found = build({"data": [60 + 50, 20 + 150]}, free="b", rates={"xs": {"s": (-0.1, 0.3)}})
    values = hcol.fit(found).values
    assert [values["mu"], values["b_norm"]] == pytest.approx([25, 2], rel=1e-4)
    assert modifiers(found, "s")["normsys xs"] == {"lo": 0.9, "hi": 1.3}


def test_bad_bins_are_merged_for_pyhf_too():
    found = build({"s": [1, 2, 3], "b": [5, -1, 4], "b/a_up": [6, -1, 5], "data": [5, 1, 7]})
    assert found["observations"][0]["data"] == [5, 8]
    assert found.binning["r"].edges.tolist() == [0, 1, 3]
    assert "merged bins 1-2" in found.notes[0]
    assert hcol.fit(dict(found)).notes == []
    assert pickle.loads(pickle.dumps(found)).notes == found.notes


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ({}, {"signal": "S"}, "signal: there is no simulated process 'S'"),
        ({"s": [0, 0]}, {}, "no events"),
        ({"Data": [1, 1]}, {}, "would count as a background"),
        ({"data": [1, 1], "pseudodata": [1, 1]}, {}, "'pseudodata' would count as a background"),
        ({"data_2017": [1, 1]}, {}, "would count as a background"),
        ({"data/none": [1, 1]}, {}, "never under 'nominal'"),
        ({"data": [0, 0], "b": [90, 10]}, {}, "list it in blind"),
        ({}, {"rates": {"xs": {"b": (0.9, 1.1)}}}, "look like factors"),
        ({}, {"signal": None}, "no simulated process None"),
        ({}, {"data": "Run2018"}, "no process 'Run2018'"),
        ({"data": [-1, 1]}, {}, "negative bin"),
        ({"b/a_up": [np.nan, 1]}, {}, "'b' has a bin that is not finite in 'a_up'"),
        ({"b/a_up": [1, 1], "b/aUp": [1, 2]}, {}, "mean the same"),
        ({"b/a_up": [1, 1]}, {"rates": {"a": {"b": 0.1}}}, "already has a variation"),
        ({"b/mu_up": [1, 1]}, {}, "names both"),
        ({}, {"luminosity": 2.5}, "give a fraction"),
        ({}, {"rebin": [0, 1.5]}, "1.5 is not an edge"),
        ({}, {"rebin": 0}, "number of bins"),
        ({}, {"rate_only": "jes"}, "no variation 'jes'"),
        ({}, {"blind": ["SR"]}, "no region 'SR'"),
    ],
)
def test_bad_input_is_named(contents, options, message):
    with pytest.raises(InputError, match=message):
        build(contents, **options)


def test_histograms_that_would_lose_something_are_refused():
    start = hist.Hist.new.StrCat(["s"], name="process").Reg(1, 0, 1, name="x")
    scaled = start.Double().fill("s", [0.5] * 7)
    scaled.view()[...] *= 0.1
    for made, message in [
        (scaled, "squares of its weights"),
        (start.Double().fill("s", [0.5], weight=2), "squares of its weights"),
        (start.Weight().fill("b", [0.5]), "growth=True"),
        (start.Reg(1, 0, 1, name="y").Weight(), "one observable"),
    ]:
        with pytest.raises(InputError, match=message):
            hcol.build_workspace({"r": made}, signal="s")

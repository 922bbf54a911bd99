"""These make their own input and need no fastjet, so that they run wherever there is a GPU."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hcol
from bench.peers.toy_jets import boosted_constituents, toy_jets
from hcol.errors import InputError
from hcol.jets import energy_correlators, lund_plane, n_subjettiness, soft_drop
from hcol.kernels.jets import correlators, momenta, reclustering
from tests.gpu_work import gpu_work
from tests.jets import plain_jets

FUNCTIONS = [soft_drop, n_subjettiness, energy_correlators, lund_plane]
GROOMED = ["pt", "eta", "phi", "mass", "z_g", "r_g"]
each_function = pytest.mark.parametrize("function", FUNCTIONS)


def toys(sizes, seed=0):
    return ak.unflatten(ak.zip(boosted_constituents(np.array(sizes), seed)), sizes)


def jets_of(pt, eta, phi):
    columns = {"pt": pt, "eta": eta, "phi": phi, "mass": 0}
    return ak.values_astype(ak.zip({k: [v] if np.ndim(v) else v for k, v in columns.items()}), "f4")


def table(records):
    return np.transpose([records[field].tolist() for field in records.fields])


def numbers(result):
    result = result[GROOMED] if "constituents" in result.fields else result
    return np.array([ak.ravel(result[field]).tolist() for field in result.fields])


@pytest.fixture(scope="module")
def jets():
    """Of every small size, in no order; astride φ = π; and spread over the whole detector."""
    narrow = toys([*range(1, 20), 31, 32, 33, 48, 70])
    narrow = narrow[ak.argsort(np.sin(1e4 * narrow.eta))]
    seam, wide = toys([2, 9, 30], seed=1), toys([3, 12, 40], seed=2)
    seam["phi"] = (seam.phi - seam.phi[:, 0]) % np.float32(2 * np.pi) - np.float32(np.pi)
    wide["phi"], wide["eta"] = 40 * wide.phi % 7, 3 * np.sin(30 * wide.eta)
    return ak.concatenate([narrow, seam, wide])


@pytest.mark.parametrize("settings", [(0.1, 0, 0.8), (0.3, 1, 0.4), (0.02, -0.5, 1.0)])
def test_soft_drop(jets, device, settings):
    found = soft_drop(jets, *settings, device=device)
    values, members = zip(*(plain_jets.soft_drop(jet, *settings) for jet in jets), strict=True)
    assert_allclose(table(found[GROOMED]), values, rtol=1e-6, atol=2e-5)
    assert found.constituents.tolist() == jets[ak.Array(members)].tolist()


def test_lund_plane(jets, device):
    found = lund_plane(jets, device=device)
    assert found.fields == ["delta", "kt", "z", "mass"]
    for emissions, jet in zip(found, jets, strict=True):
        assert_allclose(table(emissions), plain_jets.lund_plane(jet), rtol=1e-6)


@pytest.mark.parametrize(("beta", "radius"), [(1, 0.8), (2, 0.4), (0.5, 1.0)])
def test_n_subjettiness(jets, device, beta, radius):
    expected = [[plain_jets.subjettiness(j, n, beta, radius) for n in (1, 2, 3, 4)] for j in jets]
    found = n_subjettiness(jets, beta, radius, device=device)
    # Below β = 1, the rounding of an axis that sits on a constituent is magnified.
    assert_allclose(table(found), expected, rtol=1e-6, atol=1e-9 if beta >= 1 else 3e-5)


@pytest.mark.parametrize("beta", [1, 2, 0.2, 5])
def test_energy_correlators(jets, device, beta):
    found = energy_correlators(jets, beta, device=device)
    assert found.fields == ["e2", "e3", "c2", "d2", "n2", "m2"]
    assert_allclose(table(found), [plain_jets.correlators(jet, beta) for jet in jets], rtol=2e-5)


def test_jets_of_no_one_and_two_constituents(device):
    jets = ak.concatenate([toys([0]), jets_of([50], [1], [2]), jets_of([10, 30], [0, 0], [3, -3])])
    apart = 2 * np.pi - 6
    mass = np.sqrt(600 * (1 - np.cos(apart)))
    groomed = soft_drop(jets, device=device)
    assert_allclose(table(groomed[GROOMED])[:2], [[0] * 6, [50, 1, 2, 0, 0, 0]], atol=1e-12)
    assert_allclose(table(groomed[GROOMED])[2, 3:], [mass, 0.25, apart])
    assert ak.num(groomed.constituents).tolist() == [0, 1, 2]
    emissions = lund_plane(jets, device=device)
    assert ak.num(emissions).tolist() == [0, 0, 1]
    assert_allclose(table(emissions[2]), [[apart, 10 * apart, 0.25, mass]])
    taus, ecf = n_subjettiness(jets, device=device), energy_correlators(jets, device=device)
    assert_allclose(table(taus), [[0] * 4, [0] * 4, [apart / 3.2, 0, 0, 0]], rtol=1e-3)
    assert_allclose(table(ecf), [[0] * 6, [0] * 6, [3 / 16 * apart, 0, 0, 0, 0, 0]], rtol=1e-6)


def test_ties_go_to_the_earlier_constituents(device):
    for eta in ([0, 0.25, 0.5], [0.5, 0.25, 0]):
        emissions = lund_plane(jets_of([60, 30, 10], eta, 0), device=device)
        assert_allclose(emissions.z[0], [0.1, 1 / 3], rtol=0.01)
    alike = jets_of([8] * 9, 0.5, 1)
    assert soft_drop(alike, device=device).pt[0] == pytest.approx(72)
    assert_allclose(numbers(n_subjettiness(alike, device=device)), 0, atol=1e-12)
    assert not numbers(energy_correlators(alike, device=device)).any()
    assert np.isfinite(numbers(lund_plane(jets_of([5] * 3, 0, [0, np.pi, 1]), device=device))).all()


@each_function
def test_a_jet_does_not_depend_on_the_others_or_on_the_device(function, device, monkeypatch):
    jets = toys([*np.random.default_rng(0).geometric(0.08, 300) - 1, 150, 0])
    # Towers, whose distances tie.
    jets["eta"], jets["phi"] = (np.round(jets[name] * 16) / 16 for name in ("eta", "phi"))
    jets["mass"] = 0 * jets.mass
    alone = ak.concatenate([function(jets[first : first + 51]) for first in range(0, 302, 51)])
    monkeypatch.setattr(momenta, "SCRATCH_BYTES", 100_000)
    if device == "cpu":
        assert function(jets).tolist() == alone.tolist()
        # The GPU's batches and layout of memory.
        for module in (reclustering, correlators):
            monkeypatch.setattr(module, "on_gpu", lambda _: True)
    assert_allclose(numbers(function(jets, device=device)), numbers(alone), rtol=1e-5, atol=1e-4)


@each_function
def test_the_result_has_the_shape_of_the_jets(function, device):
    jets = toys([3, 0, 9, 6, 2, 5])
    flat = function(jets, device=device)
    nested, whole = ak.unflatten(jets, [3, 0, 1, 2]), ak.unflatten(flat, [3, 0, 1, 2])
    for view in (
        lambda array: array[::-1],
        lambda array: array[2:],
        lambda array: array[:, 1:],
        lambda array: array[ak.num(nested, axis=2) > 2],
        lambda array: array.mask[ak.num(nested, axis=2) > 2],
        lambda array: ak.pad_none(array, 2, clip=True),
        lambda array: array[:0],
        ak.firsts,
    ):
        assert function(view(nested), device=device).tolist() == view(whole).tolist()
    assert function([], device=device).fields == flat.fields
    assert function([[]], device=device).tolist() == flat[1:2].tolist()


@each_function
def test_padding_is_left_out(function, device):
    jets = toys([3, 0, 9, 6])
    padded = ak.pad_none(jets, 9)[:, ::-1]
    expected = function(jets[:, ::-1], device=device).tolist()
    by_column = {name: padded[name] for name in jets.fields}
    zeros = {name: ak.to_numpy(ak.fill_none(padded[name], np.float32(0))) for name in jets.fields}
    for array in (padded, ak.zip(by_column), ak.zip(zeros)):
        assert function(array, device=device).tolist() == expected


@each_function
def test_any_coordinates(function, device):
    polar = ak.values_astype(toys([2, 8, 20]), float)
    pz, ends = polar.pt * np.sinh(polar.eta), {"M": polar.mass}
    energy = {"E": np.sqrt(polar.pt**2 + pz**2 + polar.mass**2)}
    across = {"px": polar.pt * np.cos(polar.phi), "py": polar.pt * np.sin(polar.phi)}
    around = {"rho": polar.pt, "phi": polar.phi}
    expected = numbers(function(polar, device=device))
    for fields in (
        across | {"pz": pz} | energy,
        across | {"z": pz} | ends,
        around | {"eta": polar.eta} | energy,
        around | {"theta": np.arctan2(polar.pt, pz)} | ends,
        ak.unzip(polar, how=dict) | dict.fromkeys(["x", "y", "z", "t", "E"], polar.pt),
        across | {"pz": pz} | energy | dict.fromkeys(["x", "y", "z", "t"], polar.pt),
    ):
        # A row of zeros is padding in each of them.
        padded = {name: ak.fill_none(ak.pad_none(each, 20), 0.0) for name, each in fields.items()}
        found = numbers(function(ak.zip(padded), device=device))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@each_function
@pytest.mark.parametrize("field", ["pt", "eta", "phi", "mass"])
def test_a_number_that_is_not_finite_spoils_its_own_jet_alone(function, device, field):
    columns = boosted_constituents(np.array([4, 6, 5]))
    clean = function(ak.unflatten(ak.zip(columns), [4, 6, 5]), device=device)
    for value in (np.nan, np.inf):
        columns[field][7] = value
        found = function(ak.unflatten(ak.zip(columns), [4, 6, 5]), device=device)
        assert found[[0, 2]].tolist() == clean[[0, 2]].tolist()
        assert np.isnan(numbers(found[1:2])).tolist() == [[True]] * len(numbers(clean))


@each_function
def test_bad_input_is_refused(function, device):
    jets = toys([3, 4])
    limit = 2_000 if function is energy_correlators else 10_000
    large = toys([3, limit + 1])
    for array, message in [
        (large, f"the limit for .* is {limit:,}"),
        (jets[0], "a list of records for each jet"),
        (jets[["pt", "eta"]], "but they have pt, eta"),
        (ak.with_field(jets[["pt", "eta", "phi"]], jets.mass, "Mass"), "name it 'mass'"),
        (jets.pt, "but they have none"),
        (ak.with_field(jets, -jets.pt, "pt"), "not with a negative number"),
        (None, "must be an awkward array"),
    ]:
        with pytest.raises(InputError, match=message):
            function(array, device=device)
    assert len(function(large[None][:, :1], device=device)) == 1


def test_bad_settings_are_refused():
    for function, settings in [
        (soft_drop, {"z_cut": -0.1}),
        (soft_drop, {"beta": np.nan}),
        (soft_drop, {"radius": 0}),
        (n_subjettiness, {"beta": 0}),
        (n_subjettiness, {"radius": "0.8"}),
        (energy_correlators, {"beta": 6}),
        (lund_plane, {"device": "gpu"}),
    ]:
        with pytest.raises(InputError, match=next(iter(settings))):
            function(toys([3]), **settings)


@pytest.mark.gpu
@each_function
@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("view", ["whole", "first", "padded"])
def test_arrays_on_a_gpu_give_results_there(function, device, view):
    jets = ak.unflatten(toys([3, 0, 9, 40, 2]), [3, 0, 2])
    padded = ak.pad_none(jets[::-1, 1:], 10, axis=2)
    array = {"whole": jets, "first": ak.firsts(jets), "padded": padded}[view]
    found = function(ak.to_backend(array, "cuda"), device=device)
    assert ak.backend(found) == "cuda"
    assert ak.almost_equal(ak.to_backend(found, "cpu"), function(array), rtol=1e-5)


@pytest.mark.gpu
@each_function
def test_a_call_uploads_the_momenta_alone_and_launches_few_kernels(function):
    jets = toys([20] * 200)
    jets["d0"] = jets.pt
    function(jets, device="cuda")
    with gpu_work() as done:
        function(jets, device="cuda")
    assert 16 * 4000 <= done["uploaded"] < 17 * 4000
    assert done["launches"] <= 50


def test_only_the_columns_used_are_read(device):
    sizes = np.array([3, 0, 9])
    axes, parts = toy_jets(sizes)
    array = ak.unflatten(ak.zip(parts | {"d0": parts["pt"]}), sizes)
    form, length, buffers = ak.to_buffers(array)
    reads = {key: (lambda buffer=buffer: buffer) for key, buffer in buffers.items()}
    reads[f"{form.content.content('d0').form_key}-data"] = lambda: pytest.fail("d0 was read")
    for function in (*FUNCTIONS, lambda *a, **k: hcol.jet_substructure(ak.zip(axes), *a, **k)):
        found = function(ak.from_buffers(form, length, reads)[::-1], device=device)
        assert ak.backend(found) == "cpu"
        assert_allclose(numbers(found), numbers(function(array[::-1])), rtol=1e-5)

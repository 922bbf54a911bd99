import awkward as ak
import numpy as np
import pytest
import vector
from hypothesis import given, strategies as st

import hcol
from bench.peers import awkward_substructure
from bench.peers.toy_jets import toy_jets
from hcol.errors import InputError
from tests.columns.layouts.toy_layouts import coffea_events

FIELDS = ["n_track", "girth", "broadening", "c1", "rms_pt", "pull_eta", "pull_phi"]


def toys(sizes):
    jets, constituents = toy_jets(np.array(sizes))
    return ak.zip(jets), ak.unflatten(ak.zip(constituents), sizes)


def assert_close(found, expected):
    assert found.fields == FIELDS
    for name in FIELDS:
        np.testing.assert_allclose(found[name], expected[name], rtol=4e-6, atol=1e-9, err_msg=name)


# Few values, so that constituents coincide with each other and with the axis.
points = st.fixed_dictionaries(
    {
        "pt": st.sampled_from([0.25, 3.0, 800.0]),
        "eta": st.sampled_from([-4.7, 0.0, 0.25, 4.5]),
        "phi": st.sampled_from([-3.1, -0.2, 0.0, 3.1, 6.2]),
        "charge": st.sampled_from([-1, 0, 1]),
    }
)


@given(st.lists(st.tuples(points, st.lists(points, max_size=6)), min_size=1, max_size=4))
def test_agrees_with_plain_awkward_on_ties_empty_lists_and_wrapped_angles(drawn):
    axes, lists = zip(*drawn, (drawn[0][0], [drawn[0][0]]), strict=True)
    jets, constituents = ak.Array(axes), ak.Array(lists)
    expected = awkward_substructure.substructure(jets, constituents)
    assert_close(hcol.jet_substructure(jets, constituents), expected)


def test_c1_agrees_with_fastjets_energy_correlator():
    fastjet = pytest.importorskip("fastjet")
    _, parts = toys([2, 10, 30, 60])
    # Massless, so that fastjet's rapidity is η.
    momenta = vector.zip({name: parts[name] * np.float64(1) for name in ("pt", "eta", "phi")})
    particles = ak.zip({"px": momenta.px, "py": momenta.py, "pz": momenta.pz, "E": momenta.p})
    sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.kt_algorithm, 10))
    expected = sequence.exclusive_jets_energy_correlator(npoint=1, beta=0.2, func="cseries")
    found = hcol.jet_substructure(parts[:, 0], parts).c1
    np.testing.assert_allclose(found, ak.ravel(expected), rtol=4e-6)


def test_constituent_across_the_wrap():
    jets = [{"pt": 10.0, "eta": 0.0, "phi": 3.1}]
    result = hcol.jet_substructure(jets, [[{"pt": 10.0, "eta": 0.0, "phi": -3.1, "charge": 0}]])
    assert result.girth[0] == pytest.approx(0.083185, abs=1e-6)
    assert result.pull_phi[0] == pytest.approx(0.083185**2, abs=1e-6)
    assert (result.n_track[0], result.rms_pt[0], result.c1[0]) == (0, 0, 0)


def test_real_jets_whole_sliced_masked_and_reordered(data):
    jets = coffea_events(data / "nanoaod/pfnano.root", "PFNanoAODSchema").Jet
    whole = hcol.jet_substructure(jets, jets.constituents.pf)
    girths = [0.01496, 0.04135, 0.05566, 0.10177, 0.19209, 0.18560, 0.18957, 0.13617]
    np.testing.assert_allclose(whole.girth[0], girths, atol=5e-6)
    for choice in (np.s_[3:7], np.s_[::-1], np.s_[:, 1:], jets.pt > 30, ak.argsort(jets.eta)):
        part = hcol.jet_substructure(jets[choice], jets[choice].constituents.pf)
        assert part.tolist() == whole[choice].tolist()


def test_result_is_shaped_like_the_jets():
    jets, constituents = toys([3, 0, 5, 2])
    flat = hcol.jet_substructure(jets, constituents).tolist()
    assert set(flat[1].values()) == {0}
    jets, constituents = (ak.unflatten(array, [3, 0, 1]) for array in (jets, constituents))
    assert hcol.jet_substructure(jets, constituents).tolist() == [flat[:3], [], flat[3:]]
    leading = hcol.jet_substructure(ak.firsts(jets), ak.firsts(constituents))
    assert leading.tolist() == [flat[0], None, flat[3]]
    padded = ak.pad_none(constituents, 6, axis=2, clip=True)
    assert ak.flatten(hcol.jet_substructure(jets, padded)).tolist() == flat


def test_no_jets_and_no_constituents():
    jets, constituents = toys([3, 2])
    assert hcol.jet_substructure(jets[:0], constituents[:0]).fields == FIELDS
    assert hcol.jet_substructure([], []).tolist() == []
    assert hcol.jet_substructure(jets, [[], []]).girth.tolist() == [0, 0]


def test_vectors_in_other_coordinates():
    jets, constituents = (ak.values_astype(array, float) for array in toys([3, 9]))
    cartesian = vector.Array(jets).to_xyz()
    cartesian = vector.zip({"px": cartesian.x, "py": cartesian.y, "pz": cartesian.z})
    assert_close(*(hcol.jet_substructure(axes, constituents) for axes in (cartesian, jets)))


@pytest.mark.parametrize("field", ["pt", "eta", "phi"])
def test_a_nan_spoils_its_own_jet_and_no_other(field):
    jets, constituents = toys([4, 3, 5])
    clean = hcol.jet_substructure(jets, constituents).tolist()
    ak.to_numpy(constituents.layout.content[field])[5] = np.nan
    first, spoilt, last = hcol.jet_substructure(jets, constituents).tolist()
    assert np.isnan([spoilt[name] for name in ("girth", "broadening", "c1")]).all()
    assert [first, last] == clean[::2]


def test_bad_input_is_named():
    jets, constituents = toys([3, 2, 4])
    nested = ak.unflatten(jets, [2, 1])
    for arguments, message in [
        ((jets, constituents[["pt", "eta", "phi"]]), "constituents have no 'charge'"),
        ((jets[:1], constituents), "one list for each jet"),
        ((jets, constituents[:, 0]), "one list for each jet"),
        ((nested, ak.unflatten(constituents, [1, 2])), "select the same jets in both"),
        ((ak.to_regular(nested[:, :1]), ak.unflatten(constituents, [2, 1])), "the same jets"),
    ]:
        with pytest.raises(InputError, match=message):
            hcol.jet_substructure(*arguments)
    for beta in (0, -1, np.nan, 11):
        with pytest.raises(InputError, match="beta"):
            hcol.jet_substructure(jets, constituents, beta=beta)

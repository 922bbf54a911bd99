"""ADL queries 5 to 8 in awkward's numba, on vector's momenta. Those that it adds are Cartesian."""

import awkward as ak
import numba
import numpy as np
import vector

from bench.peers.adl_coffea import filled

BEHAVIOR = vector.backends.awkward.behavior


def _momenta(objects, *more, names=("px", "py", "pz", "energy")):
    fields = {name: getattr(objects, name) for name in (*names, *more)}
    return ak.Array(ak.zip(fields, with_name="Momentum4D").layout, behavior=BEHAVIOR)


@numba.njit
def _has_pair(all_muons):
    found = np.zeros(len(all_muons), np.bool_)
    for row, muons in enumerate(all_muons):
        for i in range(len(muons)):
            for j in range(i + 1, len(muons)):
                a, b = muons[i], muons[j]
                if a.charge != b.charge and 60 < (_p(a) + _p(b)).mass < 120:
                    found[row] = True
    return found


@numba.njit(inline="always")
def _p(each):
    return vector.obj(px=each.px, py=each.py, pz=each.pz, E=each.energy)


def _plain(objects, *more):
    """vector's records lose their other fields in numba, so these are made vectors there."""
    return ak.without_parameters(_momenta(objects, *more))


def query_5(events):
    return filled(met=ak.to_numpy(events.MET.pt)[_has_pair(_plain(events.Muon, "charge"))])


@numba.njit
def _trijets(all_jets):
    pt, btag, count = np.empty(len(all_jets)), np.empty(len(all_jets)), 0
    for jets in all_jets:
        best, a, b, c = np.inf, 0, 0, 0
        for i in range(len(jets)):
            for j in range(i + 1, len(jets)):
                pair = _p(jets[i]) + _p(jets[j])
                for k in range(j + 1, len(jets)):
                    distance = abs((pair + _p(jets[k])).mass - 172.5)
                    if distance < best:
                        best, a, b, c = distance, i, j, k
        if len(jets) >= 3:
            pt[count] = (_p(jets[a]) + _p(jets[b]) + _p(jets[c])).pt
            btag[count] = max(jets[a].btagDeepFlavB, jets[b].btagDeepFlavB, jets[c].btagDeepFlavB)
            count += 1
    return pt[:count], btag[:count]


def query_6(events):
    pt, btag = _trijets(_plain(events.Jet, "btagDeepFlavB"))
    return filled(trijet_pt=pt, btag=btag)


@numba.njit(inline="always")
def _is_far(jet, leptons):
    far = True
    for lepton in leptons:
        if lepton.pt > 10 and jet.deltaR(lepton) < 0.4:
            far = False
    return far


@numba.njit
def _sums(jets, electrons, muons):
    sums = np.zeros(len(jets), np.float32)
    for row in range(len(jets)):
        for jet in jets[row]:
            if jet.pt > 30 and _is_far(jet, electrons[row]) and _is_far(jet, muons[row]):
                sums[row] += jet.pt
    return sums


def query_7(events):
    polar = ("pt", "eta", "phi", "mass")
    kinds = (_momenta(events[name], names=polar) for name in ("Jet", "Electron", "Muon"))
    return filled(sum_pt=_sums(*kinds))


@numba.njit
def _transverse_masses(electrons, muons, met, met_phi):
    found, count = np.empty(len(met)), 0
    for row in range(len(met)):
        kinds = electrons[row], muons[row]
        if len(kinds[0]) + len(kinds[1]) < 3:
            continue
        best, flavour, a, b = np.inf, -1, 0, 0
        for kind in range(2):
            leptons = kinds[kind]
            for i in range(len(leptons)):
                for j in range(i + 1, len(leptons)):
                    if leptons[i].charge != leptons[j].charge:
                        distance = abs((_p(leptons[i]) + _p(leptons[j])).mass - 91.2)
                        if distance < best:
                            best, flavour, a, b = distance, kind, i, j
        if flavour >= 0:
            pt, phi = -1.0, 0.0
            for kind in range(2):
                for i, lepton in enumerate(kinds[kind]):
                    if (kind != flavour or (i != a and i != b)) and _p(lepton).pt > pt:
                        pt, phi = _p(lepton).pt, _p(lepton).phi
            found[count] = np.sqrt(2 * pt * met[row] * (1 - np.cos(phi - met_phi[row])))
            count += 1
    return found[:count]


def query_8(events):
    leptons = (_plain(events[name], "charge") for name in ("Electron", "Muon"))
    met = (ak.to_numpy(events.MET[name]) for name in ("pt", "phi"))
    return filled(mt=_transverse_masses(*leptons, *met))


QUERIES = {5: query_5, 6: query_6, 7: query_7, 8: query_8}

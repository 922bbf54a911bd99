"""The fields of `hcol.jet_substructure` by a plain loop, as a user of numba would write it."""

import math

import awkward as ak
import numba
import numpy as np

FIELDS = ("n_track", "girth", "broadening", "c1", "rms_pt", "pull_eta", "pull_phi")


@numba.njit(inline="always")
def _wrapped(angle):
    return angle - 2 * math.pi if angle >= math.pi else angle + 2 * math.pi * (angle < -math.pi)


@numba.njit(fastmath=True, error_model="numpy")
def _loop(jet_pt, jet_eta, jet_phi, offsets, pt, eta, phi, charge, beta):
    out, exponent = np.zeros((len(FIELDS), len(jet_pt))), np.float32(beta / 2)
    for jet in range(len(jet_pt)):
        tracks = girth = kt = momentum = pairs = total = squares = pull_eta = pull_phi = 0.0
        across, along = 1 / math.cosh(jet_eta[jet]), math.tanh(jet_eta[jet])
        for i in range(offsets[jet], offsets[jet + 1]):
            d_eta, d_phi = eta[i] - jet_eta[jet], _wrapped(phi[i] - jet_phi[jet])
            moment = pt[i] * math.sqrt(d_eta**2 + d_phi**2)
            total, girth = total + pt[i], girth + moment
            pull_eta, pull_phi = pull_eta + moment * d_eta, pull_phi + moment * d_phi
            if charge[i]:
                tracks, squares = tracks + 1, squares + pt[i] ** 2
            sinh = math.sinh(eta[i])
            in_plane = sinh * across - math.cos(d_phi) * along
            kt += pt[i] * math.sqrt(math.sin(d_phi) ** 2 + in_plane**2)
            momentum += pt[i] * math.sqrt(1 + sinh**2)
            for j in range(offsets[jet], i):
                squared = (eta[i] - eta[j]) ** 2 + _wrapped(phi[i] - phi[j]) ** 2
                pairs += pt[i] * pt[j] * np.float32(squared) ** exponent
        if total:
            scale, rms = 1 / jet_pt[jet], math.sqrt(squares / max(tracks, 1))
            out[0, jet], out[1, jet], out[2, jet] = tracks, girth * scale, kt / momentum
            out[3, jet], out[4, jet] = pairs / total**2, rms * scale
            out[5, jet], out[6, jet] = pull_eta * scale, pull_phi * scale
    return out


def substructure(jets, constituents, beta=0.2):
    axes = (jets[name].to_numpy() for name in ("pt", "eta", "phi"))
    parts = (ak.flatten(constituents[name]).to_numpy() for name in ("pt", "eta", "phi", "charge"))
    columns = _loop(*axes, constituents.layout.offsets.data, *parts, beta)
    return ak.zip(dict(zip(FIELDS, columns, strict=True)))

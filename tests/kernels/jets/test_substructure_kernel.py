"""The kernels on bare buffers, against a loop over jets. Needs only NumPy, numba and CuPy."""

import numpy as np
import pytest

from bench.peers.toy_jets import toy_buffers
from hcol.errors import InputError
from hcol.kernels.jets.shapes import MAX_CONSTITUENTS, substructure
from hcol.kernels.rows import map_leaves


def direction(eta, phi):
    return np.stack([np.cos(phi), np.sin(phi), np.sinh(eta)], axis=-1)


def one_jet(jet_pt, jet_eta, jet_phi, pt, eta, phi, charged, beta):
    if len(pt) == 0:
        return np.zeros(7)
    offset = (eta - jet_eta) + 1j * np.angle(np.exp(1j * (phi - jet_phi)))
    momenta = pt[:, None] * direction(eta, phi)
    axis = direction(jet_eta, jet_phi) / np.cosh(jet_eta)
    apart = np.hypot(eta[:, None] - eta, np.angle(np.exp(1j * (phi[:, None] - phi))))
    pull = np.sum(pt * abs(offset) * offset) / jet_pt
    return [
        charged.sum(),
        np.sum(pt * abs(offset)) / jet_pt,
        np.linalg.norm(np.cross(momenta, axis), axis=1).sum() / np.sum(pt * np.cosh(eta)),
        pt @ apart**beta @ pt / 2 / pt.sum() ** 2,
        np.sqrt(np.mean(pt[charged] ** 2)) / jet_pt if charged.any() else 0,
        pull.real,
        pull.imag,
    ]


def reference(jets, constituents, beta):
    offsets, *momenta, charged = constituents
    columns = [np.split(column, offsets[1:-1]) for column in (*np.float64(momenta), charged)]
    return np.array([one_jet(*jet, beta) for jet in zip(*np.float64(jets), *columns, strict=True)])


@pytest.mark.parametrize(("spread", "beta"), [(0.15, 0.2), (1.5, 2.0)])
def test_agrees_with_a_loop_over_jets(device, spread, beta):
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    buffers = toy_buffers(np.array([0, 1, 2, 40, 0, *np.arange(70) % 9]), spread=spread)
    result = substructure(*map_leaves(xp.asarray, buffers), beta)
    assert all(isinstance(column, xp.ndarray) for column in result)
    found = np.transpose([column.tolist() for column in result])
    np.testing.assert_allclose(found, reference(*buffers, beta), rtol=4e-6, atol=1e-12)


def test_a_jet_has_the_same_bits_alone_and_among_thousands():
    sizes = np.random.default_rng(0).geometric(0.1, 9000) - 1
    jets, constituents = toy_buffers(sizes)
    together = np.array(substructure(jets, constituents, 0.2))
    for jet in [*range(0, 9000, 97), sizes.argmax()]:
        start, stop = constituents.offsets[jet : jet + 2]
        own = map_leaves(lambda column: column[start:stop], constituents)  # noqa: B023
        alone = substructure(
            map_leaves(lambda column: column[jet : jet + 1], jets),  # noqa: B023
            own._replace(offsets=np.array([0, stop - start])),
            0.2,
        )
        assert np.ravel(alone).tolist() == together[:, jet].tolist()


def test_an_absurdly_large_jet_is_refused():
    with pytest.raises(InputError, match="limit is 50,000"):
        substructure(*toy_buffers(np.array([3, MAX_CONSTITUENTS + 1])), 0.2)

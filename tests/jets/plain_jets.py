"""Substructure straight from its definitions, for one jet at a time, and slowly."""

from itertools import combinations
from typing import NamedTuple

import numpy as np


class Cluster(NamedTuple):
    momentum: np.ndarray
    members: tuple
    branches: tuple = ()

    @property
    def pt(self):
        return np.hypot(*self.momentum[:2])

    @property
    def place(self):
        px, py, pz, energy = self.momentum
        return complex(np.arctanh(pz / energy), np.arctan2(py, px))

    @property
    def mass(self):
        return np.sqrt(max(self.momentum[3] ** 2 - self.momentum[:3] @ self.momentum[:3], 0))


def leaves(jet):
    pt, eta, phi, mass = (np.float64(jet[name].tolist()) for name in ("pt", "eta", "phi", "mass"))
    energy = np.hypot(pt * np.cosh(eta), mass)
    momenta = np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy], axis=1)
    return [Cluster(momentum, (index,)) for index, momentum in enumerate(momenta)]


def offset(to, origin):
    return np.real(to - origin) + 1j * ((np.imag(to - origin) + np.pi) % (2 * np.pi) - np.pi)


def columns(clusters):
    return np.array([each.pt for each in clusters]), np.array([each.place for each in clusters])


def reclustered(clusters, goal, power):
    while len(clusters) > goal:
        pt, place = columns(clusters)
        distance = np.minimum.outer(pt, pt) ** power * abs(offset(place[:, None], place))
        np.fill_diagonal(distance, np.inf)
        pair = np.unravel_index(distance.argmin(), distance.shape)
        hard, soft = sorted((clusters[index] for index in pair), key=lambda each: -each.pt)
        merged = Cluster(hard.momentum + soft.momentum, hard.members + soft.members, (hard, soft))
        clusters = [each for index, each in enumerate(clusters) if index not in pair] + [merged]
    return clusters


def splittings(jet):
    """Each cluster along the harder branch, with its ΔR, z and kt; zeros for the last."""
    (cluster,) = reclustered(leaves(jet), 1, power=0)
    while cluster.branches:
        hard, soft = cluster.branches
        delta = abs(offset(soft.place, hard.place))
        yield cluster, delta, soft.pt / (soft.pt + hard.pt), soft.pt * delta
        cluster = hard
    yield cluster, 0, 0, 0


def lund_plane(jet):
    found = [[delta, kt, z, cluster.mass] for cluster, delta, z, kt in splittings(jet)]
    return np.reshape(found[:-1], (-1, 4))


def soft_drop(jet, z_cut, beta, radius):
    for cluster, delta, z, _ in splittings(jet):
        if not cluster.branches or z > z_cut * (delta / radius) ** beta:
            eta = np.arcsinh(cluster.momentum[2] / cluster.pt)
            values = [cluster.pt, eta, cluster.place.imag, cluster.mass, z, delta]
            return values, sorted(cluster.members)


def subjettiness(jet, count, beta, radius):
    if len(jet) <= count:
        return 0
    pt, place = columns(leaves(jet))
    axes = columns(reclustered(leaves(jet), count, power=1))[1]
    for _ in range(1000):
        offsets = offset(place[:, None], axes)
        is_own = abs(offsets).argmin(axis=1)[:, None] == np.arange(count)
        weights = is_own * pt[:, None] * np.hypot(abs(offsets), 1e-4) ** (beta - 2)
        shifts = (weights * offsets).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        axes = axes + shifts
        if abs(shifts).mean() <= 1e-4:
            break
    return pt @ (abs(offset(place[:, None], axes)).min(axis=1) / radius) ** beta / pt.sum()


def correlators(jet, beta):
    if len(jet) < 2:
        return np.zeros(6)
    pt, place = columns(leaves(jet))
    z, angle = pt / pt.sum(), abs(offset(place[:, None], place)) ** beta
    i, j, k = np.array(list(combinations(range(len(z)), 3)), int).reshape(-1, 3).T
    angles = np.sort([angle[i, j], angle[i, k], angle[j, k]], axis=0)
    e2, (one, two, e3) = z @ angle @ z / 2, np.cumprod(angles, axis=0) @ (z[i] * z[j] * z[k])
    return [e2, e3, e3 / e2**2, e3 / e2**3, two / e2**2, one / e2]

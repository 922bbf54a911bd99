"""Soft drop, N-subjettiness, energy correlators and the Lund plane, on awkward arrays."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content

from hcol.columns.buffers import as_floats, beside, flat_buffer, on_device_holding
from hcol.errors import InputError
from hcol.jets.lists import (
    Move,
    as_array,
    lists_of,
    map_jets,
    mover,
    only,
    picked,
    records_of,
    without_missing,
)
from hcol.kernels.device import Buffer, Device, array_module
from hcol.kernels.elementary import sin_cos
from hcol.kernels.events.objects import coordinates
from hcol.kernels.jets import correlators, declustering, subjettiness
from hcol.kernels.jets.momenta import JetMomenta, polar

_MAX_SUBJETTINESS_BETA = 10


def soft_drop(
    constituents: ak.Array,
    z_cut: float = 0.1,
    beta: float = 0,
    radius: float = 0.8,
    *,
    device: Device | None = None,
) -> ak.Array:
    """Groom jets with soft drop (Larkoski, Marzani, Soyez and Thaler, arXiv:1402.2657).

    The constituents are reclustered by Cambridge/Aachen, and the last merge is undone. The softer
    branch is dropped, and the harder is split in its turn, until a splitting has

        z = min(pT_1, pT_2) / (pT_1 + pT_2) > z_cut (ΔR / radius)^β.

    Args:
        constituents: A list of momenta (GeV) for each jet, in any coordinates.
        z_cut: The least share of the pT that the softer branch must have.
        beta: How fast that cut falls towards small angles. With 0 it does not, as in CMS.
        radius: The jets' radius.
        device: "cpu" or "cuda", to do the work there. By default, where the array is.

    Returns:
        A record for each jet: the groomed jet's `pt`, `eta`, `phi` and `mass`, the `z_g` and the
        `r_g` (ΔR) of the splitting that passed, and the `constituents` that were kept. If no
        splitting passes, one constituent is left, and `z_g` and `r_g` are 0.

    >>> pt, eta = [300.0, 100.0, 2.0], [0.0, 0.4, -0.7]
    >>> groomed = soft_drop(ak.zip({"pt": [pt], "eta": [eta], "phi": 0.0}))[0]
    >>> round(float(groomed.mass), 1), float(groomed.z_g), groomed.constituents.pt.tolist()
    (69.7, 0.25, [300.0, 100.0])
    """
    _require("z_cut", z_cut, "at least 0", lambda value: value >= 0)
    _require("beta", beta, "finite", math.isfinite)
    _require("radius", radius, "above 0", lambda value: value > 0)

    def measure(jets: _Jets) -> Content:
        groomed, kept = declustering.soft_drop(jets.momenta, z_cut, beta, radius)
        offsets, positions = map(jets.returned, only(jets.momenta.offsets, kept))
        lists = lists_of(offsets, picked(jets.items, positions))
        return records_of(jets.columns(groomed) | {"constituents": lists})

    return _for_jets(constituents, device, measure)


def n_subjettiness(
    constituents: ak.Array, beta: float = 1, radius: float = 0.8, *, device: Device | None = None
) -> ak.Array:
    """Measure how well N axes describe each jet (Thaler and Van Tilburg, arXiv:1108.2701).

        τ_N = Σ pT ΔR^β / (radius^β Σ pT),

    where ΔR is to the nearest axis. The axes are the N exclusive kt subjets, moved to the nearest
    minimum of τ_N. These are FastJet's `OnePass_KT_Axes` and `NormalizedMeasure`, as in CMS.

    Args:
        constituents: A list of momenta (GeV) for each jet, in any coordinates.
        beta: The angular exponent, above 0 and at most 10.
        radius: The jets' radius.
        device: "cpu" or "cuda", to do the work there. By default, where the array is.

    Returns:
        A record for each jet, with `tau1` to `tau4`. τ_N is 0 for N constituents or fewer.

    >>> taus = n_subjettiness(ak.zip({"pt": [[300.0, 100.0]], "eta": [[0.0, 0.4]], "phi": 0.0}))
    >>> round(float(taus.tau1[0]), 3), float(taus.tau2[0])
    (0.125, 0.0)
    """
    _require_exponent(beta, _MAX_SUBJETTINESS_BETA)
    _require("radius", radius, "above 0", lambda value: value > 0)

    def measure(jets: _Jets) -> Content:
        return records_of(jets.columns(subjettiness.n_subjettiness(jets.momenta, beta, radius)))

    return _for_jets(constituents, device, measure)


def energy_correlators(
    constituents: ak.Array, beta: float = 1, *, device: Device | None = None
) -> ak.Array:
    """Measure the energy correlators of each jet, and the ratios that find two prongs.

    With z = pT / Σ pT, and a ≤ b ≤ c the three values of ΔR^β in a triple:

    - `e2`: Σ over pairs of z_i z_j ΔR_ij^β
    - `e3`: Σ over triples of z_i z_j z_k a b c
    - `c2`: e3 / e2² (Larkoski, Salam and Thaler, arXiv:1305.0007)
    - `d2`: e3 / e2³ (Larkoski, Moult and Neill, arXiv:1409.6298)
    - `n2`: Σ z_i z_j z_k a b / e2² (Moult, Necib and Thaler, arXiv:1609.07483)
    - `m2`: Σ z_i z_j z_k a / e2 (the same)

    Args:
        constituents: A list of momenta (GeV) for each jet, in any coordinates. A jet may have up
            to 2,000, since the time grows as the cube of their number.
        beta: The angular exponent, above 0 and at most 5.
        device: "cpu" or "cuda", to do the work there. By default, where the array is.

    Returns:
        A record for each jet. A sum with no terms is 0, and so is a ratio where e2 is 0.

    >>> jet = ak.zip({"pt": [[50.0, 25.0, 25.0]], "eta": [[0, 0.3, 0]], "phi": [[0, 0, 0.4]]})
    >>> found = energy_correlators(jet)[0]
    >>> round(float(found.e2), 5), round(float(found.n2), 4)
    (0.11875, 0.2659)
    """
    _require_exponent(beta, correlators.MAX_BETA)

    def measure(jets: _Jets) -> Content:
        return records_of(jets.columns(correlators.energy_correlators(jets.momenta, beta)))

    return _for_jets(constituents, device, measure)


def lund_plane(constituents: ak.Array, *, device: Device | None = None) -> ak.Array:
    """List each jet's primary emissions (Dreyer, Salam and Soyez, arXiv:1807.04758).

    The constituents are reclustered by Cambridge/Aachen. Merges are then undone from the last,
    always on the harder branch, and the softer branch of each is an emission.

    Args:
        constituents: A list of momenta (GeV) for each jet, in any coordinates.
        device: "cpu" or "cuda", to do the work there. By default, where the array is.

    Returns:
        A list for each jet, in that order, of records: `delta`, the ΔR between the branches;
        `kt`, the softer one's pT times `delta` (GeV); `z`, its share of their pT; and `mass`, that
        of the two together (GeV). The plane's axes are ln(1 / delta) and ln(kt).

    >>> pt, eta = [300.0, 100.0, 2.0], [0.0, 0.4, -0.7]
    >>> emissions = lund_plane(ak.zip({"pt": [pt], "eta": [eta], "phi": 0.0}))[0]
    >>> np.round(emissions.kt, 1).tolist()
    [1.6, 40.0]
    """

    def measure(jets: _Jets) -> Content:
        offsets, emissions = declustering.lund_plane(jets.momenta)
        return lists_of(jets.returned(offsets), records_of(jets.columns(emissions)))

    return _for_jets(constituents, device, measure)


def _require(name: str, value: Any, wanted: str, holds: Callable[[Any], bool]) -> None:
    if not isinstance(value, Real) or not holds(value):
        raise InputError(f"{name} must be a number that is {wanted}, not {value!r}")


def _require_exponent(beta: float, most: float) -> None:
    _require("beta", beta, f"above 0 and at most {most}", lambda value: 0 < value <= most)


class _Jets(NamedTuple):
    #: On the device that does the work.
    momenta: JetMomenta
    #: The record of each of those momenta, where the user has it.
    items: Content
    #: Brings a result there.
    returned: Move

    def columns(self, result: Any) -> dict[str, Buffer]:
        return {name: self.returned(column) for name, column in result._asdict().items()}


def _for_jets(
    constituents: ak.Array, device: Device | None, measure: Callable[[_Jets], Content]
) -> ak.Array:
    move, array = mover(device), as_array(constituents, "constituents")
    if len(array) and array.layout.purelist_depth < 2:
        raise InputError(
            "constituents must hold a list of records for each jet, but they have the type "
            f"{str(array.type)[:200]}: join columns with ak.zip, and put one jet's list in another "
            "with constituents[None]"
        )
    with on_device_holding(array):
        found = map_jets(
            array.layout, lambda offsets, items: measure(_unpacked(offsets, items, move))
        )
    return ak.Array(found, behavior=array.behavior, attrs=array.attrs)


def _unpacked(offsets: Buffer, items: Content, move: Move) -> _Jets:
    home, (offsets, items) = offsets, without_missing(offsets, items)
    if len(items) == 0 and not items.fields:
        items = records_of(dict.fromkeys(("pt", "eta", "phi"), array_module(home).zeros(0)))
    stored = _momentum_fields(set(items.fields))
    if len(stored) < 3:
        raise InputError(
            "constituents need the fields pt, eta, phi and mass, or px, py, pz and energy, but "
            f"they have {', '.join(items.fields) or 'none'}"
        )
    if len(stored) == 3:
        for field in items.fields:
            if field.lower() in ("mass", "energy"):
                raise InputError(
                    f"the constituents would be massless, since hcol does not read {field!r}: "
                    f"name it {field.lower()!r}"
                )
    # Masking before ak.zip leaves the missing values inside the records.
    if (first := items[next(iter(stored.values()))]).is_option:
        offsets, positions = only(offsets, first.mask_as_bool(valid_when=True))
        items = picked(items, positions)
    columns = {
        name: flat_buffer(items[field], f"the constituents' {field}")
        for name, field in stored.items()
    }
    moved = dict(zip(columns, map(move, as_floats(*columns.values())), strict=True))
    momenta = JetMomenta(move(offsets), *as_floats(*_polar(moved)))
    if (momenta.pt <= 0).any():
        if (momenta.pt < 0).any():
            raise InputError(
                f"a constituent has the pt {float(momenta.pt[momenta.pt < 0][0]):g}: pad with "
                "None or with a pt of 0, and not with a negative number"
            )
        offsets, positions = only(momenta.offsets, momenta.pt != 0)
        momenta = JetMomenta(offsets, *(column[positions] for column in momenta[1:]))
        items = picked(items, beside(home, positions))
    return _Jets(momenta, items, lambda buffer: beside(home, buffer))


def _momentum_fields(fields: set[str]) -> dict[str, str]:
    """Of several readings, the plainest: beside a `pt`, `x` and `z` are seldom momenta."""
    polar_names = {"pt", "eta", "phi", "mass", "M", "m"}
    unambiguous = fields - {"x", "y", "z", "rho", "theta"}
    readings = (fields & polar_names, unambiguous - {"t", "tau"}, unambiguous, fields)
    return max((coordinates(names.__contains__) for names in readings), key=len)


def _polar(stored: dict[str, Buffer]) -> tuple[Buffer, ...]:
    """pT, η, φ and mass. Three coordinates describe a massless particle."""
    some = next(iter(stored.values()))
    xp = array_module(some)
    if stored.keys() >= {"pt", "eta"} and "energy" not in stored:
        mass = stored["mass"] if "mass" in stored else xp.zeros_like(some)
        return stored["pt"], stored["eta"], stored["phi"], mass
    if stored.keys() == {"px", "py", "pz", "energy"}:
        return polar(*stored.values())
    wide = {name: column.astype(np.float64) for name, column in stored.items()}
    if "pt" in wide:
        pt, phi = wide["pt"], wide["phi"]
    else:
        pt, phi = xp.hypot(wide["px"], wide["py"]), xp.arctan2(wide["py"], wide["px"])
    with np.errstate(all="ignore"):
        if "eta" in wide:
            eta = wide["eta"]
        elif "pz" in wide:
            eta = xp.arcsinh(wide["pz"] / pt)
        else:
            eta = xp.arcsinh(xp.divide(*sin_cos(math.pi / 2 - wide["theta"])))
        if "energy" not in wide:
            return pt, eta, phi, wide["mass"] if "mass" in wide else xp.zeros_like(pt)
        squared = wide["energy"] ** 2 - (pt * xp.cosh(eta)) ** 2
        return pt, eta, phi, xp.copysign(xp.sqrt(abs(squared)), squared)

"""Jet substructure on awkward arrays, which are unpacked here for `hcol.kernels.jets`."""

from typing import Any

import awkward as ak
from awkward.contents import Content

from hcol.columns.branches import Jagged
from hcol.columns.buffers import as_floats, beside, flat_buffer, on_device_holding, packed_lists
from hcol.errors import InputError
from hcol.jets.lists import Move, as_array, mover, records_of, without_missing
from hcol.kernels.device import Device, array_module
from hcol.kernels.jets.shapes import Constituents, JetAxes, substructure

#: Beyond this, ΔR^β leaves the range of the float32 that it is computed in.
MAX_BETA = 10
_JET_FIELDS = ("pt", "eta", "phi")
_CONSTITUENT_FIELDS = ("pt", "eta", "phi", "charge")


def jet_substructure(
    jets: ak.Array,
    constituents: ak.Array,
    *,
    beta: float = 0.2,
    weights: str | ak.Array | None = None,
    device: Device | None = None,
) -> ak.Array:
    """Measure the variables that tell quark jets from gluon jets.

    With Δr = (Δη, Δφ) from the jet's axis, Δφ wrapped to [−π, π), and PT the jet's own, these
    dimensionless values are:

    - `n_track`: the number of charged constituents
    - `girth`: Σ pT |Δr| / PT
    - `broadening`: Σ |p × axis| / Σ |p|
    - `c1`: Σ over pairs of pT_i pT_j ΔR_ij^β / (Σ pT)²
    - `rms_pt`: sqrt(mean of pT² over charged constituents) / PT
    - `pull_eta`, `pull_phi`: Σ pT |Δr| Δr / PT

    C1 is that of Larkoski, Salam and Thaler (arXiv:1305.0007), and the pull is that of Gallicchio
    and Schwartz (arXiv:1001.5027).

    Args:
        jets: Records with `pt` (GeV), `eta` and `phi`, flat or in lists.
        constituents: A list for each jet, of records with `pt` (GeV), `eta`, `phi` and `charge`.
        beta: The angular exponent of C1, above 0 and at most 10.
        weights: A factor on each constituent's momentum: a field's name, such as "puppiWeight",
            or an array shaped like `constituents`. A constituent of weight 0 is no track.
        device: "cpu" or "cuda", to do the work there. By default, where the arrays are.

    Returns:
        Records shaped like `jets`, on the same back end. A jet with no constituents has zeros,
        and a missing jet stays missing.

    >>> jets = ak.Array([{"pt": 50.0, "eta": 0.0, "phi": 3.1}])
    >>> constituents = ak.Array([[{"pt": 50.0, "eta": 0.0, "phi": -3.1, "charge": 1}]])
    >>> round(float(jet_substructure(jets, constituents).girth[0]), 3)
    0.083
    """
    if not 0 < beta <= MAX_BETA:
        raise InputError(f"beta must be above 0 and at most {MAX_BETA}, not {beta}")
    move = mover(device)
    axes = _columns(jets, _JET_FIELDS, "jets")
    named = (weights,) if isinstance(weights, str) else ()
    parts = _columns(constituents, (*_CONSTITUENT_FIELDS, *named), "constituents")
    if weights is not None and not named:
        parts.append(as_array(weights, "weights"))
        if len(parts[-1]) != len(parts[0]) or (len(parts[0]) and parts[-1].ndim != parts[0].ndim):
            raise InputError(
                "weights must hold one number for each constituent, but they and the pt have the "
                f"types {_shape_of(parts[-1])} and {_shape_of(parts[0])}"
            )
    if len(axes[0]) != len(parts[0]) or (len(axes[0]) and parts[0].ndim != axes[0].ndim + 1):
        raise InputError(
            "constituents must hold one list for each jet, but their pt have the types "
            f"{_shape_of(parts[0])} and {_shape_of(axes[0])}"
        )
    if len({ak.backend(column) for column in (axes[0], parts[0], parts[-1])}) > 1:
        raise InputError("jets and constituents are on different devices: use ak.to_backend")

    # awkward would repeat a regular dimension of size 1 to fit the other.
    axes, parts = (
        [ak.from_regular(column, axis=None) for column in columns] for columns in (axes, parts)
    )

    def measure(layouts: list[Content], **_: Any) -> Content | None:
        if layouts[0].purelist_depth > 1 or any(layout.is_option for layout in layouts):
            return None
        return _measure(layouts[: len(axes)], layouts[len(axes) :], beta, move)

    try:
        # awkward descends through the lists and missing values that the two have in common.
        with on_device_holding(axes[0], parts[0]):
            return ak.transform(
                measure, *axes, *parts, broadcast_parameters_rule="none", behavior={}
            )
    except ValueError as error:
        if "cannot broadcast" not in str(error):
            raise
        raise InputError(
            "constituents must hold one list for each jet, but an event has more of one than of "
            "the other: select the same jets in both"
        ) from None


def _shape_of(column: ak.Array) -> str:
    return str(ak.without_parameters(column).type)


def _columns(records: Any, fields: tuple[str, ...], what: str) -> list[ak.Array]:
    records = as_array(records, what)
    if not records.fields and ak.count(records) == 0:
        return [ak.values_astype(records, float, including_unknown=True)] * len(fields)
    # Attributes, so that vectors stored in other coordinates work too.
    columns = [getattr(records, field, None) for field in fields]
    for field, column in zip(fields, columns, strict=True):
        if column is None:
            raise InputError(f"{what} have no {field!r}: they need {', '.join(fields)}")
    return columns


def _measure(axes: list[Content], parts: list[Content], beta: float, move: Move) -> Content:
    labels = (f"the jets' {field}" for field in _JET_FIELDS)
    jets = JetAxes(*map(move, map(flat_buffer, axes, labels)))
    fields = (*_CONSTITUENT_FIELDS, "weights")[: len(parts)]
    columns = [
        _present(part, f"the constituents' {field}")
        for part, field in zip(parts, fields, strict=True)
    ]
    (offsets, *others), (pt, eta, phi, charge, *weights) = zip(*columns, strict=True)
    if not all(array_module(offsets).array_equal(offsets, other) for other in others):
        raise InputError(f"the constituents' {', '.join(fields)} differ in length")
    found = Constituents(*map(move, (offsets, *as_floats(pt, eta, phi), charge != 0)))
    result = substructure(jets, found, beta, *map(move, weights))
    return records_of({name: beside(offsets, column) for name, column in result._asdict().items()})


def _present(lists: Content, name: str) -> Jagged:
    offsets, items = without_missing(*packed_lists(lists, name))
    return Jagged(offsets, flat_buffer(items, name))

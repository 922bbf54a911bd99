"""Finding each jet's constituents among an event's candidates, in PFNano and Delphes files."""

from collections.abc import Sequence

import awkward as ak
import numpy as np
from awkward.contents import Content

from hcol.columns.buffers import (
    as_floats,
    beside,
    flat_buffer,
    jagged_buffers,
    on_device_holding,
    packed_lists,
)
from hcol.errors import InputError
from hcol.jets.lists import Move, lists_of, map_present, mover, only, picked, records_of
from hcol.kernels.device import Buffer, Device, array_module
from hcol.kernels.events.objects import STORED_AS
from hcol.kernels.jets.links import NOT_FOUND, LinkTable, any_stray, follow_references, follow_table
from hcol.kernels.jets.shapes import Constituents, require_weights

#: The tables of links whose names do not follow from the jets'.
_GENERATED = {"GenJet": "GenJetCands", "GenJetAK8": "GenFatJetCands"}
_NEEDED = ("eta", "Eta", "jetIdx")
_CANDIDATE_INDEX = ("pFCandsIdx", "pfCandIdx")
#: What Delphes's own cards cluster jets from.
_DELPHES_CANDIDATES = (
    *("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron", "ParticleFlowCandidate"),
    *("Tower", "Track", "Muon", "Electron", "Particle"),
)
_SCALED = {name for own in ("pt", "px", "py", "pz", "energy", "mass") for name in STORED_AS[own]}


def constituents(
    events: ak.Array,
    jets: str = "FatJet",
    *,
    weights: str | None = None,
    candidates: str | Sequence[str] | None = None,
    device: Device | None = None,
) -> ak.Array:
    """Find the particles that each jet is made of, in PFNano or Delphes events.

    Args:
        events: coffea's NanoEvents of any schema, or the arrays that uproot reads. Events may be
            sliced or masked, but their jets and candidates must be as they were stored.
        jets: The name of the jets' collection, such as "Jet", "FatJet" or "GenJetAK8".
        weights: The candidates' field that scales their four-momenta. CMS's AK8 jets, and all its
            jets from Run 3, need "puppiWeight". Candidates of weight 0 are left out.
        candidates: The collection that the jets were clustered from, or in Delphes several, where
            those are not the usual ones.
        device: "cpu" or "cuda", to follow the links there. By default, where `events` is.

    Returns:
        A list for each jet of each event, on the back end of `events`. From PFNano they are the
        candidates with all their fields. From Delphes they have `pt`, `eta`, `phi`, `mass` and
        `charge`, and are item `index` of the event's collection number `source` in `candidates`.

    >>> events = ak.Array([{
    ...     "FatJet": [{"eta": 0.0, "phi": 0.0}],
    ...     "FatJetPFCands": [{"jetIdx": 0, "pFCandsIdx": 1}],
    ...     "PFCands": [{"pt": pt, "eta": 0.0, "phi": 0.0, "puppiWeight": 0.5} for pt in (3, 80)],
    ... }])
    >>> constituents(events, "FatJet", weights="puppiWeight").pt.tolist()
    [[[40.0]]]
    """
    move = mover(device)
    if not isinstance(events, ak.Array) or events.layout.purelist_depth != 1 or not events.fields:
        raise InputError(
            "events must be an awkward array with one record for each event, such as coffea's "
            f"NanoEvents in virtual or eager mode, not this {type(events).__name__}"
        )
    if not isinstance(jets, str) or not isinstance(weights, str | None):
        raise InputError(
            "jets and weights are names, as in constituents(events, 'FatJet', "
            "weights='puppiWeight'): select jets afterwards, with the same mask in both arrays"
        )
    names = [candidates] if isinstance(candidates, str) else list(candidates or ())
    is_coffeas = "PtEtaPhiMCandidate" in (events.behavior or ())

    def link(present: Content) -> Content:
        own = _Collection(present, jets)
        if "Constituents" not in own.fields:
            return lists_of(own.offsets, _from_table(present, own, names, weights, move))
        offsets, columns = _from_references(present, own, names, weights, move)
        found = records_of(columns, "PtEtaPhiMCandidate" if is_coffeas else "Momentum4D")
        return lists_of(own.offsets, lists_of(offsets, found))

    with on_device_holding(events):
        linked = map_present(events.layout, link)
    return ak.Array(linked, behavior=events.behavior, attrs=events.attrs)


class _Collection:
    """The objects of one name: a list of records, or branches such as `Jet_pt` and `Jet.PT`."""

    def __init__(self, events: Content, name: str) -> None:
        self.name, self._events, self._records = name, events, None
        if name in events.fields and events[name].fields:
            self.offsets, self._records = packed_lists(events[name], name)
            self.fields = self._records.fields
            return
        self._paths = _branches(events, name)
        if not self._paths:
            raise InputError(f"these events have no collection {name!r}")
        self.fields = list(self._paths)
        # Some of Delphes's branches cannot be read, so take one that is needed anyway.
        needed = next((field for field in _NEEDED if field in self._paths), self.fields[0])
        self.offsets = packed_lists(events[self._paths[needed]], self._paths[needed])[0]

    def member(self, field: str) -> Content:
        if self._records is not None:
            return self._records[field]
        offsets, items = packed_lists(self._events[self._paths[field]], self._paths[field])
        if not array_module(offsets).array_equal(offsets, self.offsets):
            raise InputError(f"{self._paths[field]} and the rest of {self.name} differ in length")
        return items

    def records(self) -> Content:
        if self._records is not None:
            return self._records
        return records_of({field: self.member(field) for field in self.fields})

    def column(self, *fields: str) -> Buffer:
        """The first of these fields that the objects have."""
        for field in fields:
            if field in self.fields:
                return flat_buffer(self.member(field), f"{self.name}.{field}")
        raise InputError(f"{self.name} has no field {' or '.join(map(repr, fields))}")

    def owners(self) -> Buffer:
        xp = array_module(self.offsets)
        return xp.searchsorted(self.offsets, xp.arange(int(self.offsets[-1])), side="right") - 1


def _branches(events: Content, name: str) -> dict[str, str]:
    own_names = {path: path.rpartition("/")[2] for path in events.fields}
    return {
        own[len(name) + 1 :]: path
        for path, own in own_names.items()
        if own.startswith((f"{name}_", f"{name}.")) and events[path].purelist_depth > 1
    }


def _is_stored(events: Content, name: str) -> bool:
    return name in events.fields or bool(_branches(events, name))


def _from_table(
    events: Content, jets: _Collection, names: list[str], weights: str | None, move: Move
) -> Content:
    """PFNano has a table with one row for each jet's link to one candidate."""
    tables = {f"{jets.name}PFCands": "PFCands", f"{jets.name}PFCand": "PFCand"}
    if jets.name in _GENERATED:
        tables = {_GENERATED[jets.name]: "GenCands"}
    table_name = next((name for name in tables if _is_stored(events, name)), None)
    if table_name is None:
        raise InputError(
            f"these events do not say what each {jets.name} is made of: PFNano has the table "
            f"{next(iter(tables))} for that, and Delphes has {jets.name}.Constituents. Plain "
            "NanoAOD has no constituents"
        )
    if len(names) > 1:
        raise InputError(f"{table_name} points into one collection, but candidates names {names}")
    links = _Collection(events, table_name)
    candidates = _Collection(events, names[0] if names else tables[table_name])
    indices = (links.column("jetIdx"), links.column(*_CANDIDATE_INDEX))
    table = LinkTable(move(links.offsets), *(move(each.astype(np.int32)) for each in indices))
    owners = jets.owners()
    numbers = array_module(owners).arange(len(owners)) - jets.offsets[owners]
    found = follow_table(move(owners), move(numbers), table, move(candidates.offsets))
    offsets, positions = (beside(owners, buffer) for buffer in found)
    if (positions == NOT_FOUND).any() or _any_stray(jets, candidates, offsets, positions):
        raise InputError(
            f"{table_name} does not link these jets to their constituents, as happens when "
            f"{jets.name} or {candidates.name} is filtered or reordered: find the constituents "
            "first, and then select the same jets in both"
        )
    if weights is None:
        return lists_of(offsets, picked(candidates.records(), positions))
    offsets, kept, factors = _weighed(offsets, candidates.column(weights)[positions])
    return lists_of(offsets, _scaled(picked(candidates.records(), positions[kept]), factors))


def _any_stray(
    jets: _Collection, candidates: _Collection, offsets: Buffer, positions: Buffer
) -> bool:
    eta, phi = as_floats(*(candidates.column(field)[positions] for field in ("eta", "phi")))
    axes = as_floats(jets.column("eta"), jets.column("phi"))
    return any_stray(axes[0], axes[1], Constituents(offsets, eta, eta, phi, eta))


def _weighed(offsets: Buffer, weights: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """The offsets, positions and weights of the constituents that have some weight."""
    require_weights(weights)
    offsets, kept = only(offsets, weights != 0)
    return offsets, kept, weights[kept]


def _scaled(chosen: Content, factors: Buffer) -> Content:
    """The same records, with their four-momenta multiplied. No other field is read."""
    records, index = chosen.content, chosen.index.data
    fields = {
        field: flat_buffer(chosen[field], field) * factors
        if field in _SCALED
        else picked(content, index)
        for field, content in zip(records.fields, records.contents, strict=True)
    }
    return records_of(fields).copy(parameters=records.parameters)


def _from_references(
    events: Content, jets: _Collection, names: list[str], weights: str | None, move: Move
) -> tuple[Buffer, dict[str, Buffer]]:
    """Delphes gives each jet the identifiers of its constituents, which lie in any collection."""
    label, owners = f"{jets.name}.Constituents", jets.owners()
    offsets, references = jagged_buffers(jets.member("Constituents")["refs"], label)
    xp = array_module(offsets)
    wanted = (move(offsets), move(xp.ascontiguousarray(references, np.uint32)))
    types = dict.fromkeys(("pt", "eta", "phi", "mass"), np.float32) | {"charge": np.int32}
    columns = {field: xp.zeros(len(references), kind) for field, kind in types.items()}
    columns |= {field: xp.full(len(references), NOT_FOUND) for field in ("source", "index")}
    factors, searched = xp.ones(len(references), np.float32), []
    for source, name in enumerate(names or _DELPHES_CANDIDATES):
        unresolved = columns["source"] == NOT_FOUND
        if not unresolved.any() or not (names or _is_stored(events, name)):
            continue
        searched.append(name)
        objects = _Collection(events, name)
        identifiers = xp.ascontiguousarray(objects.column("fUniqueID"), np.uint32)
        known = (move(objects.offsets), move(identifiers))
        positions = beside(offsets, follow_references(move(owners), wanted, known))
        (slots,) = xp.nonzero(unresolved & (positions != NOT_FOUND))
        if len(slots) == 0:
            continue
        positions = positions[slots]
        # Calorimeter deposits have ET for PT, and are massless and neutral.
        columns["pt"][slots] = objects.column("PT", "ET")[positions]
        for field in ("Eta", "Phi", *{"Mass", "Charge"}.intersection(objects.fields)):
            columns[field.lower()][slots] = objects.column(field)[positions]
        columns["source"][slots] = source
        columns["index"][slots] = positions - objects.offsets[objects.owners()[positions]]
        if weights is not None:
            factors[slots] = objects.column(weights)[positions]
    if (columns["source"] == NOT_FOUND).any():
        raise InputError(
            f"{label} names objects that are not in {', '.join(searched) or 'these events'}: "
            "give as candidates the collections that the jets were clustered from, unfiltered"
        )
    if weights is not None:
        offsets, kept, factors = _weighed(offsets, factors)
        columns = {field: column[kept] for field, column in columns.items()}
        columns |= {field: columns[field] * factors for field in ("pt", "mass")}
    return offsets, columns

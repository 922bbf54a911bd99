"""How the branches of NanoAOD, PFNano and Delphes files give events with the same field names.

`layout_of` tells which of them a file has. PFNano is NanoAOD with the jets' constituents.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.buffers import as_floats, jagged_buffers, to_host
from hcol.columns.fields import lists_of, records_of
from hcol.columns.layouts.settings import BranchSettings, DelphesBranches, WorkingPoints
from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.hashing import mix
from hcol.kernels.jets.links import NOT_FOUND, LinkTable, any_stray, follow_references, follow_table
from hcol.kernels.jets.shapes import Constituents
from hcol.kernels.kinematics import MUON_MASS

#: One object may lack a measurement, which NanoAOD marks with a negative number. So many in the
#: tracker's acceptance, and none that has one, mean that the branch was never filled.
_UNFILLED_COUNT = 30
#: What a tagger that was not run at all leaves on every jet is below this.
_NEVER_RUN = -1000
_TRACKER_ETA = 2.4
_IDENTITY = ("run", "luminosityBlock", "event")
_MOMENTA = {
    "Muon": ("pt", "eta", "phi"),
    "Electron": ("pt", "eta"),
    "Jet": ("pt", "eta", "phi", "mass"),
}
_DELPHES_MEMBERS = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass"}


class Layout(ABC):
    """Reads muons, electrons and jets from the branches of one kind of file. `layout_of` makes it.

    Objects stay on the device that holds the branches; weights and identities are NumPy's.

    Args:
        available: The names of the file's branches.
        origin: The file and its dataset, which errors name.
    """

    #: Whether the file has no generator weight.
    is_data: bool
    #: Whether the file records what its jets are made of.
    has_constituents: bool
    #: Whether its jets have the field `identified`.
    has_jet_id = False
    #: The branches of the momenta of `Muon`, `Electron` and `Jet`, by field.
    momenta: dict[str, dict[str, str]]

    def __init__(self, available: Collection[str], origin: Origin) -> None:
        self.available, self.origin = available, origin

    @abstractmethod
    def columns(self) -> list[str]:
        """The branches that everything but `constituents` reads."""

    @abstractmethod
    def constituent_columns(self) -> list[str]: ...

    @abstractmethod
    def constituents(self, branches: Branches, chosen: Buffer) -> tuple[Constituents, Buffer]:
        """Those of the jets at the positions `chosen` in the chunk, and their weights or None."""

    @abstractmethod
    def _flags(self, branches: Branches) -> dict[str, dict[str, Buffer]]:
        """For each collection, its fields other than its momenta."""

    @abstractmethod
    def _generator_weights(self, branches: Branches) -> Buffer: ...

    def events(self, branches: Branches) -> ak.Array:
        """The chunk as awkward events, for a function of one event. No object is left out.

        | Collection | Fields |
        |---|---|
        | `Muon` | `pt`, `eta`, `phi`, `mass`, `charge`, `identified` |
        | `Electron` | `pt`, `eta`, `identified` |
        | `Jet` | `pt`, `eta`, `phi`, `mass`, `b_tagged`; `identified` and `not_pileup` if read |
        """
        collections, flags = {}, self._flags(branches)
        for name, fields in self.momenta.items():
            offsets, *values = read_collection(branches, *fields.values())
            columns = dict(zip(fields, as_floats(*values), strict=True))
            if name == "Muon":
                columns["mass"] = array_module(offsets).full_like(columns["pt"], MUON_MASS)
            collections[name] = lists_of(offsets, records_of(columns | flags[name]))
        metadata = {"dataset": self.origin.dataset, "filename": self.origin.path}
        return ak.Array(records_of(collections, metadata=metadata | {"is_data": self.is_data}))

    def branch_of(self, collection: str, field: str) -> str:
        """The name that the branch of an object's field would have in this file."""
        known = self.momenta.get(collection, {})
        return known.get(field) or self._member(known.get("pt", collection), field)

    @abstractmethod
    def _member(self, sibling: str, field: str) -> str: ...

    def weights(self, branches: Branches) -> np.ndarray:
        """Each event's signed generator weight, or 1 for data."""
        if self.is_data:
            return np.ones(len(branches), np.float32)
        weights = to_host(self._generator_weights(branches))
        if not np.isfinite(weights).all():
            raise self.error("some generator weights are not finite, so no yield would be")
        return weights

    def identity(self, branches: Branches, rows: np.ndarray) -> dict[str, np.ndarray]:
        """`run`, `luminosityBlock` and `event` of the events at `rows`, and their `event_hash`."""
        run, section, event = self._numbers(branches, rows)
        return {
            "run": run.astype(np.uint32, copy=False),
            "luminosityBlock": section.astype(np.uint32, copy=False),
            "event": event.astype(np.uint64, copy=False),
            "event_hash": mix(run, section, event),
        }

    def _of(self, branches: Branches, collection: str, name: str) -> Buffer:
        """A branch that must have a value for each object of a collection."""
        return read_collection(branches, self.momenta[collection]["pt"], name)[-1]

    def _everywhere(self, branches: Branches, collection: str, value: bool) -> Buffer:
        pt = branches.jagged(self.momenta[collection]["pt"]).values
        return array_module(pt).full(len(pt), value)

    def _numbers(self, branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
        return entry_numbers(branches, rows)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.origin.path}: {problem}")


def entry_numbers(branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
    """A run, section and number for events that have none: 64 bits of the file, and the entry."""
    file = int(mix(0, *branches.origin.file_id.encode()))
    halves = [np.full(len(rows), half, np.uint32) for half in divmod(file, 2**32)]
    return [*halves, to_host(branches.entries())[rows].astype(np.uint64)]


def read_collection(branches: Branches, *names: str) -> list[Buffer]:
    """The offsets that these branches share, and then the values of each."""
    columns = [branches.jagged(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(column.values) != len(columns[0].values):
            raise InputError(
                f"{branches.origin.path}: {name} and {names[0]} differ in length, so they do not "
                "describe the same objects: check the branch names in the settings"
            )
    return [columns[0].offsets, *(column.values for column in columns)]


def _owners(offsets: Buffer, positions: Buffer) -> Buffer:
    """The event that each of the objects at `positions` belongs to."""
    return array_module(offsets).searchsorted(offsets, positions, side="right") - 1


class NanoAOD(Layout):
    def __init__(
        self,
        available: Collection[str],
        origin: Origin,
        names: BranchSettings,
        working_points: WorkingPoints,
    ) -> None:
        super().__init__(available, origin)
        self._names, self._working_points = names, working_points
        # A misspelt weight must be reported as missing, not turn simulation into data.
        self.is_data = names.weight not in available and "genWeight" not in available
        # Nor must a misspelt weight of the candidates turn the substructure off.
        needed = set(self.constituent_columns()) - {names.candidate_weight}
        self.has_constituents = all(name in available for name in needed)
        # Only the usual branch may be absent.
        usual = names.jet_id == BranchSettings.model_fields["jet_id"].default
        self.has_jet_id = bool(names.jet_id) and (names.jet_id in available or not usual)
        self.momenta = {
            name: {field: getattr(names, f"{name.lower()}_{field}") for field in fields}
            for name, fields in _MOMENTA.items()
        }
        self._identity = [name for name in _IDENTITY if name in available]

    def columns(self) -> list[str]:
        names = self._names
        momenta = [name for fields in self.momenta.values() for name in fields.values()]
        flags = [names.muon_charge, names.muon_id, names.muon_isolation, names.electron_id]
        flags += [names.b_tag, names.jet_id if self.has_jet_id else None, names.jet_pileup_id]
        return [
            *momenta,
            *filter(None, flags),
            *[names.weight] * (not self.is_data),
            *self._identity,
        ]

    def constituent_columns(self) -> list[str]:
        names = self._names
        fields = [f"{names.candidates}_{field}" for field in ("pt", "eta", "phi", "charge")]
        return [
            names.link_jet,
            names.link_candidate,
            *fields,
            *filter(None, [names.candidate_weight]),
        ]

    def _flags(self, branches: Branches) -> dict[str, dict[str, Buffer]]:
        names, points = self._names, self._working_points

        def at_least(collection: str, name: str | None, level: int) -> Buffer:
            if name is None:
                return self._everywhere(branches, collection, True)
            quality = self._of(branches, collection, name)
            if quality.dtype == bool and level > 1:
                raise self.error(
                    f"{name} is true or false, so nothing could reach the working point {level}: "
                    "set that to 1 under selection"
                )
            # NumPy would widen every flag to int64 to compare it with a Python integer.
            return quality >= np.uint8(level)

        muons = {
            "charge": self._of(branches, "Muon", names.muon_charge),
            "identified": at_least("Muon", names.muon_id, points.muon_id),
        }
        if names.muon_isolation:
            isolation = self._measured(branches, "Muon", "muon_isolation", "isolation")
            muons["identified"] &= (isolation >= 0) & (isolation < points.muon_isolation)
        if names.b_tag:
            jets = {"b_tagged": self._measured(branches, "Jet", "b_tag", "tagger") > points.b_tag}
        else:
            jets = {"b_tagged": self._everywhere(branches, "Jet", False)}
        if self.has_jet_id:
            jets["identified"] = at_least("Jet", names.jet_id, points.jet_id)
        if names.jet_pileup_id:
            jets["not_pileup"] = at_least("Jet", names.jet_pileup_id, points.jet_pileup_id)
        electrons = {"identified": at_least("Electron", names.electron_id, points.electron_id)}
        return {"Muon": muons, "Electron": electrons, "Jet": jets}

    def constituents(self, branches: Branches, chosen: Buffer) -> tuple[Constituents, Buffer]:
        xp, names = array_module(chosen), self.constituent_columns()
        jet_offsets, _, jet_eta, jet_phi, _ = read_collection(
            branches, *self.momenta["Jet"].values()
        )
        link_offsets, *links = read_collection(branches, *names[:2])
        candidate_offsets, *columns = read_collection(branches, *names[2:])
        table = LinkTable(link_offsets, *(xp.ascontiguousarray(link, np.int32) for link in links))
        events = _owners(jet_offsets, chosen)
        offsets, positions = follow_table(
            events, chosen - jet_offsets[events], table, candidate_offsets
        )
        if not (positions == NOT_FOUND).any():
            pt, eta, phi, charge, *weights = (column[positions] for column in columns)
            pt, eta, phi = as_floats(pt, eta, phi)
            found = Constituents(offsets, pt, eta, phi, charge != 0)
            jet_eta, jet_phi = as_floats(jet_eta[chosen], jet_phi[chosen])
            if not any_stray(jet_eta, jet_phi, found):
                return found, weights[0] if weights else None
        raise self.error(
            f"{names[0]} and {names[1]} do not link these jets to their constituents, as happens "
            "when jets or candidates are filtered or reordered: leave both as they were stored"
        )

    def _member(self, sibling: str, field: str) -> str:
        return f"{sibling.partition('_')[0]}_{field}"

    def _generator_weights(self, branches: Branches) -> Buffer:
        return branches.flat(self._names.weight)

    def _numbers(self, branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
        if "event" not in self._identity:
            return super()._numbers(branches, rows)
        return [
            to_host(branches.flat(name))[rows] if name in self._identity else np.zeros_like(rows)
            for name in _IDENTITY
        ]

    def _measured(self, branches: Branches, collection: str, setting: str, what: str) -> Buffer:
        """Refuses a branch of nothing but placeholders, on which a cut could not act."""
        values = self._of(branches, collection, getattr(self._names, setting))
        if len(values) == 0 or (values[:_UNFILLED_COUNT] >= 0).any() or (values >= 0).any():
            return values
        eta = self._of(branches, collection, self.momenta[collection]["eta"])
        if values.max() <= _NEVER_RUN or (abs(eta) < _TRACKER_ETA).sum() >= _UNFILLED_COUNT:
            raise self.error(
                f"{getattr(self._names, setting)} holds only placeholders ({float(values[0]):g}), "
                f"so its cut cannot act: pick another {what} with the setting branches.{setting}, "
                f"and its working point with selection.{setting}"
            )
        return values


WEIGHT = "Event.Weight"


class Delphes(Layout):
    is_data = False

    def __init__(self, available: Collection[str], origin: Origin, names: DelphesBranches) -> None:
        super().__init__(available, origin)
        self._names = names
        stored = {"Muon": names.muons, "Electron": names.electrons, "Jet": names.jets}
        self.momenta = {
            name: {field: f"{stored[name]}.{_DELPHES_MEMBERS[field]}" for field in fields}
            for name, fields in _MOMENTA.items()
        }
        self._charge, self._tags = f"{names.muons}.Charge", f"{names.jets}.BTag"
        self._references = f"{names.jets}.Constituents"
        self._candidates = [self._candidate_columns(name) for name in names.constituents]
        self.has_constituents = all(name in available for name in self.constituent_columns())

    def _candidate_columns(self, collection: str) -> list[str]:
        if f"{collection}.Charge" in self.available:
            return _members(collection, "fUniqueID", "PT", "Eta", "Phi", "Charge")
        # Calorimeter deposits are massless and neutral.
        return _members(collection, "fUniqueID", "ET", "Eta", "Phi")

    def columns(self) -> list[str]:
        momenta = [name for fields in self.momenta.values() for name in fields.values()]
        return [*momenta, self._charge, self._tags, WEIGHT]

    def constituent_columns(self) -> list[str]:
        return [self._references, *(name for names in self._candidates for name in names)]

    def _flags(self, branches: Branches) -> dict[str, dict[str, Buffer]]:
        tags = self._of(branches, "Jet", self._tags)
        return {
            "Muon": {
                "charge": self._of(branches, "Muon", self._charge),
                "identified": self._everywhere(branches, "Muon", True),
            },
            "Electron": {"identified": self._everywhere(branches, "Electron", True)},
            "Jet": {"b_tagged": ((tags >> self._names.b_tag_bit) & 1) == 1},
        }

    def constituents(self, branches: Branches, chosen: Buffer) -> tuple[Constituents, Buffer]:
        xp = array_module(chosen)
        events = _owners(branches.jagged(self._tags).offsets, chosen)
        lists = ak.flatten(branches.array(self._references)["refs"])[chosen]
        offsets, references = jagged_buffers(lists.layout, self._references)
        references = xp.ascontiguousarray(references, np.uint32)

        collections = [read_collection(branches, *names) for names in self._candidates]
        dtype = np.result_type(
            *(column.dtype for columns in collections for column in columns[2:5])
        )
        momenta = xp.empty((3, len(references)), dtype)
        charged, resolved = xp.zeros((2, len(references)), np.bool_)
        for object_offsets, identifiers, pt, eta, phi, *charge in collections:
            identifiers = xp.ascontiguousarray(identifiers, np.uint32)
            positions = follow_references(
                events, (offsets, references), (object_offsets, identifiers)
            )
            (slots,) = xp.nonzero(positions != NOT_FOUND)
            positions = positions[slots]
            resolved[slots] = True
            for filled, column in zip(momenta, (pt, eta, phi), strict=True):
                filled[slots] = column[positions]
            if charge:
                charged[slots] = charge[0][positions] != 0
        if not resolved.all():
            raise self.error(
                f"{self._references} names objects outside {', '.join(self._names.constituents)}: "
                "list the jets' input collections in the setting branches.delphes.constituents"
            )
        pt, eta, phi = as_floats(*momenta)
        return Constituents(offsets, pt, eta, phi, charged), None

    def _member(self, sibling: str, field: str) -> str:
        return f"{sibling.partition('.')[0]}.{_DELPHES_MEMBERS.get(field, field)}"

    def _generator_weights(self, branches: Branches) -> Buffer:
        weights = branches.jagged(WEIGHT).values
        if len(weights) != len(branches):
            raise self.error(f"{WEIGHT} should hold one weight for each event")
        return weights


def _members(collection: str, *fields: str) -> list[str]:
    return [f"{collection}.{field}" for field in fields]


def layout_of(
    available: Collection[str],
    origin: Origin,
    names: BranchSettings | None = None,
    working_points: WorkingPoints | None = None,
) -> Layout:
    """Tell whether a file is Delphes's, or else NanoAOD or PFNano.

    Args:
        available: The names of the file's branches.
        origin: The file and its dataset. If the dataset states `is_data`, the file must agree.
        names: The branches to read, where they are not the usual ones.
        working_points: The thresholds on NanoAOD's identification branches.

    Returns:
        The reader for that kind of file.

    >>> layout = layout_of(["Muon.PT", "Event.Weight"], Origin("signal", "events.root", ""))
    >>> layout.is_data, layout.columns()[:2]
    (False, ['Muon.PT', 'Muon.Eta'])
    """
    names = names or BranchSettings()
    delphes = names.delphes
    layout: Layout
    if any(name in available for name in (WEIGHT, f"{delphes.jets}.PT", f"{delphes.muons}.PT")):
        layout = Delphes(available, origin, delphes)
    else:
        layout = NanoAOD(available, origin, names, working_points or WorkingPoints())
    if origin.metadata.get("is_data") not in (None, layout.is_data):
        found = "no generator weight" if layout.is_data else "a generator weight"
        raise layout.error(
            f"dataset {origin.dataset!r} has is_data: {origin.metadata['is_data']!r}, but this "
            f"file has {found}: correct is_data, or the setting branches.weight"
        )
    return layout

"""The `Layout` of NanoAOD, PFNano and Delphes files: how their branches give the `event_model`.

`layout_of` tells which of them a file has. PFNano is NanoAOD with the jets' constituents.
"""

from collections.abc import Collection

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.buffers import as_floats, jagged_buffers, to_host
from hcol.columns.layouts.event_model import (
    ElectronColumns,
    JetColumns,
    Layout,
    MuonColumns,
    everywhere,
    owners,
    read_collection,
)
from hcol.columns.layouts.settings import BranchSettings, DelphesBranches, WorkingPoints
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.jets.links import NOT_FOUND, LinkTable, any_stray, follow_references, follow_table
from hcol.kernels.jets.shapes import Constituents

#: One object may lack a measurement, which NanoAOD marks with a negative number. So many in the
#: tracker's acceptance, and none that has one, mean that the branch was never filled.
_UNFILLED_COUNT = 30
#: What a tagger that was not run at all leaves on every jet is below this.
_NEVER_RUN = -1000
_TRACKER_ETA = 2.4


class NanoAOD(Layout):
    section_columns = ("run", "luminosityBlock")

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
        self.has_constituents = all(name in available for name in self.constituent_columns())
        self._muon = (names.muon_pt, names.muon_eta, names.muon_phi, names.muon_charge)
        self._electron = (names.electron_pt, names.electron_eta)
        self._jet = (names.jet_pt, names.jet_eta, names.jet_phi, names.jet_mass)
        self._identity = [name for name in (*self.section_columns, "event") if name in available]

    def columns(self) -> list[str]:
        names = self._names
        optional = (names.muon_id, names.muon_isolation, names.electron_id, names.b_tag)
        weight = () if self.is_data else (names.weight,)
        objects = (*self._muon, *self._electron, *self._jet, *filter(None, optional))
        return [*objects, *weight, *self._identity]

    def constituent_columns(self) -> list[str]:
        names = self._names
        fields = [f"{names.candidates}_{field}" for field in ("pt", "eta", "phi", "charge")]
        return [names.link_jet, names.link_candidate, *fields]

    def muons(self, branches: Branches) -> MuonColumns:
        names, points = self._names, self._working_points
        offsets, pt, eta, phi, charge = read_collection(branches, *self._muon)
        identified = everywhere(True, pt)
        if names.muon_id:
            quality = read_collection(branches, names.muon_pt, names.muon_id)[-1]
            identified &= _at_least(quality, points.muon_id)
        if names.muon_isolation:
            isolation = read_collection(branches, names.muon_pt, names.muon_isolation)[-1]
            self._require_measurements(isolation, eta, "muon_isolation", "isolation")
            identified &= (isolation >= 0) & (isolation < points.muon_isolation)
        pt, eta, phi = as_floats(pt, eta, phi)
        return MuonColumns(offsets, pt, eta, phi, charge < 0, identified)

    def electrons(self, branches: Branches) -> ElectronColumns:
        names = self._names
        offsets, pt, eta = read_collection(branches, *self._electron)
        if names.electron_id:
            quality = read_collection(branches, names.electron_pt, names.electron_id)[-1]
            identified = _at_least(quality, self._working_points.electron_id)
        else:
            identified = everywhere(True, pt)
        pt, eta = as_floats(pt, eta)
        return ElectronColumns(offsets, pt, eta, identified)

    def jets(self, branches: Branches) -> JetColumns:
        names = self._names
        offsets, pt, eta, phi, mass = read_collection(branches, *self._jet)
        if names.b_tag:
            score = read_collection(branches, names.jet_pt, names.b_tag)[-1]
            self._require_measurements(score, eta, "b_tag", "tagger")
            b_tagged = score > self._working_points.b_tag
        else:
            b_tagged = everywhere(False, pt)
        pt, eta, phi, mass = as_floats(pt, eta, phi, mass)
        return JetColumns(offsets, pt, eta, phi, mass, b_tagged)

    def constituents(self, branches: Branches, chosen: Buffer) -> Constituents:
        xp, names = array_module(chosen), self.constituent_columns()
        jet_offsets, _, jet_eta, jet_phi, _ = read_collection(branches, *self._jet)
        link_offsets, *links = read_collection(branches, *names[:2])
        candidate_offsets, *columns = read_collection(branches, *names[2:])
        table = LinkTable(link_offsets, *(xp.ascontiguousarray(link, np.int32) for link in links))
        events = owners(jet_offsets, chosen)
        offsets, positions = follow_table(
            events, chosen - jet_offsets[events], table, candidate_offsets
        )
        if not (positions == NOT_FOUND).any():
            pt, eta, phi, charge = (column[positions] for column in columns)
            pt, eta, phi = as_floats(pt, eta, phi)
            found = Constituents(offsets, pt, eta, phi, charge != 0)
            jet_eta, jet_phi = as_floats(jet_eta[chosen], jet_phi[chosen])
            if not any_stray(jet_eta, jet_phi, found):
                return found
        raise self.error(
            f"{names[0]} and {names[1]} do not link these jets to their constituents, as happens "
            "when jets or candidates are filtered or reordered: leave both as they were stored"
        )

    def _generator_weights(self, branches: Branches) -> Buffer:
        return branches.flat(self._names.weight)

    def _numbers(self, branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
        if "event" not in self._identity:
            return super()._numbers(branches, rows)
        return [
            to_host(branches.flat(name))[rows] if name in self._identity else np.zeros_like(rows)
            for name in (*self.section_columns, "event")
        ]

    def _require_measurements(self, values: Buffer, eta: Buffer, setting: str, what: str) -> None:
        """Refuse a branch of nothing but placeholders, on which a cut could not act."""
        if len(values) == 0 or (values[:_UNFILLED_COUNT] >= 0).any() or (values >= 0).any():
            return
        if values.max() <= _NEVER_RUN or (abs(eta) < _TRACKER_ETA).sum() >= _UNFILLED_COUNT:
            raise self.error(
                f"{getattr(self._names, setting)} holds only placeholders ({float(values[0]):g}), "
                f"so its cut cannot act: pick another {what} with the setting branches.{setting}, "
                f"and its working point with selection.{setting}"
            )


def _at_least(quality: Buffer, level: int) -> Buffer:
    # NumPy would widen every flag to int64 to compare it with a Python integer.
    return quality >= np.uint8(level)


WEIGHT = "Event.Weight"


class Delphes(Layout):
    is_data = False

    def __init__(self, available: Collection[str], origin: Origin, names: DelphesBranches) -> None:
        super().__init__(available, origin)
        self._names = names
        self._muon = _members(names.muons, "PT", "Eta", "Phi", "Charge")
        self._electron = _members(names.electrons, "PT", "Eta")
        self._jet = _members(names.jets, "PT", "Eta", "Phi", "Mass", "BTag")
        self._references = f"{names.jets}.Constituents"
        self._candidates = [self._candidate_columns(name) for name in names.constituents]
        self.has_constituents = all(name in available for name in self.constituent_columns())

    def _candidate_columns(self, collection: str) -> list[str]:
        if f"{collection}.Charge" in self.available:
            return _members(collection, "fUniqueID", "PT", "Eta", "Phi", "Charge")
        # Calorimeter deposits are massless and neutral.
        return _members(collection, "fUniqueID", "ET", "Eta", "Phi")

    def columns(self) -> list[str]:
        return [*self._muon, *self._electron, *self._jet, WEIGHT]

    def constituent_columns(self) -> list[str]:
        return [self._references, *(name for names in self._candidates for name in names)]

    def muons(self, branches: Branches) -> MuonColumns:
        offsets, pt, eta, phi, charge = read_collection(branches, *self._muon)
        pt, eta, phi = as_floats(pt, eta, phi)
        return MuonColumns(offsets, pt, eta, phi, charge < 0, everywhere(True, pt))

    def electrons(self, branches: Branches) -> ElectronColumns:
        offsets, pt, eta = read_collection(branches, *self._electron)
        pt, eta = as_floats(pt, eta)
        return ElectronColumns(offsets, pt, eta, everywhere(True, pt))

    def jets(self, branches: Branches) -> JetColumns:
        offsets, pt, eta, phi, mass, tags = read_collection(branches, *self._jet)
        pt, eta, phi, mass = as_floats(pt, eta, phi, mass)
        return JetColumns(offsets, pt, eta, phi, mass, ((tags >> self._names.b_tag_bit) & 1) == 1)

    def constituents(self, branches: Branches, chosen: Buffer) -> Constituents:
        xp = array_module(chosen)
        events = owners(branches.jagged(self._jet[0]).offsets, chosen)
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
        return Constituents(offsets, pt, eta, phi, charged)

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

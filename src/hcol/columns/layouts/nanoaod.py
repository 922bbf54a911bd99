"""The event model from NanoAOD, and from PFNano, which adds the jets' constituents."""

from collections.abc import Collection

import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.buffers import as_floats, to_host
from hcol.columns.layouts.event_model import (
    Electrons,
    Jets,
    Layout,
    Muons,
    everywhere,
    owners,
    read_collection,
)
from hcol.columns.layouts.settings import BranchSettings, WorkingPoints
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.jets.links import NOT_FOUND, LinkTable, any_stray, follow_table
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

    def muons(self, branches: Branches) -> Muons:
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
        return Muons(offsets, pt, eta, phi, charge < 0, identified)

    def electrons(self, branches: Branches) -> Electrons:
        names = self._names
        offsets, pt, eta = read_collection(branches, *self._electron)
        if names.electron_id:
            quality = read_collection(branches, names.electron_pt, names.electron_id)[-1]
            identified = _at_least(quality, self._working_points.electron_id)
        else:
            identified = everywhere(True, pt)
        pt, eta = as_floats(pt, eta)
        return Electrons(offsets, pt, eta, identified)

    def jets(self, branches: Branches) -> Jets:
        names = self._names
        offsets, pt, eta, phi, mass = read_collection(branches, *self._jet)
        if names.b_tag:
            score = read_collection(branches, names.jet_pt, names.b_tag)[-1]
            self._require_measurements(score, eta, "b_tag", "tagger")
            b_tagged = score > self._working_points.b_tag
        else:
            b_tagged = everywhere(False, pt)
        pt, eta, phi, mass = as_floats(pt, eta, phi, mass)
        return Jets(offsets, pt, eta, phi, mass, b_tagged)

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

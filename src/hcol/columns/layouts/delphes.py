"""The event model from Delphes files."""

from collections.abc import Collection

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.buffers import as_floats, jagged_buffers
from hcol.columns.layouts.event_model import (
    Electrons,
    Jets,
    Layout,
    Muons,
    everywhere,
    owners,
    read_collection,
)
from hcol.columns.layouts.settings import DelphesBranches
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.jets.links import NOT_FOUND, follow_references
from hcol.kernels.jets.shapes import Constituents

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

    def muons(self, branches: Branches) -> Muons:
        offsets, pt, eta, phi, charge = read_collection(branches, *self._muon)
        pt, eta, phi = as_floats(pt, eta, phi)
        return Muons(offsets, pt, eta, phi, charge < 0, everywhere(True, pt))

    def electrons(self, branches: Branches) -> Electrons:
        offsets, pt, eta = read_collection(branches, *self._electron)
        pt, eta = as_floats(pt, eta)
        return Electrons(offsets, pt, eta, everywhere(True, pt))

    def jets(self, branches: Branches) -> Jets:
        offsets, pt, eta, phi, mass, tags = read_collection(branches, *self._jet)
        pt, eta, phi, mass = as_floats(pt, eta, phi, mass)
        return Jets(offsets, pt, eta, phi, mass, ((tags >> self._names.b_tag_bit) & 1) == 1)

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

"""Following the links from jets to the candidates that they are made of."""

from typing import NamedTuple

import numpy as np

from hcol.kernels.device import Buffer, array_module
from hcol.kernels.kinematics import delta_r_squared
from hcol.kernels.offsets import offsets_of
from hcol.kernels.rows import RowKernel, span

#: Stands for the position of a candidate that is not there.
NOT_FOUND = -1
#: ROOT keeps a process number above these bits of an object's identifier.
_IDENTIFIER_BITS = 0xFFFFFF
#: Any jet has a constituent within this ΔR of its axis.
_REACH = 0.8


class LinkTable(NamedTuple):
    """Per event, pairs of a jet's and a candidate's position within the event, in any order."""

    offsets: Buffer
    jet: Buffer
    candidate: Buffer


def follow_table(
    events: Buffer, jets: Buffer, table: LinkTable, candidate_offsets: Buffer
) -> tuple[Buffer, Buffer]:
    """For jet number `jets[i]` of event `events[i]`: offsets, and its candidates' positions."""
    xp = array_module(events)
    counts = xp.empty(len(jets), np.int64)
    _count_links(len(jets), (events, jets, table), (counts,))
    offsets = offsets_of(counts)
    positions = xp.empty(int(offsets[-1]), np.int64)
    _copy_links(len(jets), (events, jets, table, candidate_offsets, offsets), (positions,))
    return offsets, positions


@RowKernel
def _count_links(row: int, inputs: tuple, outputs: tuple) -> None:
    events, jets, table = inputs
    jet, count = jets[row], 0
    for link in span(table.offsets, events[row]):
        count += table.jet[link] == jet
    outputs[0][row] = count


@RowKernel
def _copy_links(row: int, inputs: tuple, outputs: tuple) -> None:
    events, jets, table, candidate_offsets, offsets = inputs
    event, jet, slot = events[row], jets[row], offsets[row]
    first, stop = candidate_offsets[event], candidate_offsets[event + 1]
    for link in span(table.offsets, event):
        if table.jet[link] == jet:
            position = first + table.candidate[link]
            outputs[0][slot] = position if first <= position < stop else NOT_FOUND
            slot += 1


def follow_references(
    events: Buffer, references: tuple[Buffer, Buffer], identifiers: tuple[Buffer, Buffer]
) -> Buffer:
    """The position of the object that each ROOT reference names, or `NOT_FOUND`.

    Both are offsets and uint32 values: `references` per jet, of event `events[i]`, and one
    collection's `identifiers` per event.
    """
    positions = array_module(events).empty(len(references[1]), np.int64)
    _find_references(len(events), (events, tuple(references), tuple(identifiers)), (positions,))
    return positions


@RowKernel
def _find_references(row: int, inputs: tuple, outputs: tuple) -> None:
    events, (offsets, references), (object_offsets, identifiers) = inputs
    for slot in span(offsets, row):
        outputs[0][slot] = NOT_FOUND
        for position in span(object_offsets, events[row]):
            if (identifiers[position] ^ references[slot]) & _IDENTIFIER_BITS == 0:
                outputs[0][slot] = position
                break


def any_stray(eta: Buffer, phi: Buffer, constituents: tuple) -> bool:
    """Whether some jet lies far from all its constituents, and so was given another's."""
    stray = array_module(eta).empty(len(eta), np.bool_)
    _flag_stray(len(eta), (eta, phi, constituents), (stray,))
    return bool(stray.any())


@RowKernel
def _flag_stray(jet: int, inputs: tuple, outputs: tuple) -> None:
    eta, phi, constituents = inputs
    far = False
    for index in span(constituents.offsets, jet):
        far = (
            delta_r_squared(eta[jet], phi[jet], constituents.eta[index], constituents.phi[index])
            > _REACH * _REACH
        )
        if not far:
            break
    outputs[0][jet] = far

"""Running a model on a few events made from real ones, to learn how it can be padded.

A trial can show that a model fails, but never that padding leaves all events alone. So it changes
the padding only where the model has no answer otherwise, or where the user has allowed that.
"""

import warnings
from typing import NamedTuple

import numpy as np

from hcol.learn.scoring.outputs import Outputs
from hcol.learn.scoring.padding import JaggedInput, PaddedInputs
from hcol.learn.scoring.runners import Runner

#: How far rounding may move an output, relative to the largest.
_ROUNDING = {"float32": 1e-4, "tf32": 1e-2, "bf16": 5e-2}
#: The slots that a trial adds to the least padding.
_MORE_PADDING = 13
#: The particles of a trial's event, in the first collection with a mask and in the others.
_SMALL, _LARGE = (1, 0), ((37, 2), (34, 2))
_ONLY = np.arange(1)


class Padding(NamedTuple):
    #: Whether events are padded only as far as their chunk needs.
    is_trimmed: bool = False
    #: The least length that the model takes, if it fails on less as a search for neighbours does.
    room: int = 0
    #: Whether the usual padding gives NaN, while any other value gives one and the same result.
    needs_ones: bool = False

    def applied_to(self, inputs: PaddedInputs) -> PaddedInputs:
        inputs = inputs.with_room(self.room) if self.room else inputs
        return inputs.padded_with(1) if self.needs_ones else inputs


def padding_for(
    inputs: PaddedInputs, events: np.ndarray, runner: Runner, outputs: Outputs, may_trim: bool
) -> Padding:
    """The runner keeps the answer for each form of its inputs."""
    masked = [each for each in inputs.collections if each.has_mask]
    if not masked or not len(events):
        return Padding()
    form = (
        *inputs.inputs,
        *(each.scalings.tobytes() for each in inputs.inputs.values() if type(each) is JaggedInput),
        # A trial learns nothing of a collection that is empty in every event.
        *((each.lengths, each.shortest, each.is_filled) for each in masked),
        str(outputs),
        may_trim,
    )
    if form not in runner.trials:
        runner.trials[form] = _Trials(inputs, events, runner, outputs).padding(may_trim)
    return runner.trials[form]


class _Trials:
    def __init__(
        self, inputs: PaddedInputs, events: np.ndarray, runner: Runner, outputs: Outputs
    ) -> None:
        self.inputs, self.runner, self.outputs = inputs, runner, outputs
        #: The event that has the most particles, for each collection.
        self.longest = [events[each.sizes[events].argmax()] for each in inputs.collections]
        self.more = np.array([_MORE_PADDING * (c.shortest is not None) for c in inputs.collections])

    def padding(self, may_trim: bool) -> Padding:
        small = self.made_up(*_SMALL)
        lengths = np.maximum(small.ample_lengths(), self.least(small) + self.more)
        usual = self.outputs_of([(small, lengths)])
        needs_ones = usual is not None and not np.isfinite(usual).all()
        needs_ones = needs_ones and self.agree([(small.padded_with(v), lengths) for v in (1, 2)])
        found = Padding(False, 0 if usual is None else self.room_for(small), needs_ones)
        if not may_trim or not self.more.any() or usual is None:
            return found
        self.inputs = found.applied_to(self.inputs)
        # A near tie between two neighbours can fall either way, so a large event gets two tries.
        if self.any_length_will_do(_SMALL) and any(map(self.any_length_will_do, _LARGE)):
            return found._replace(is_trimmed=True)
        warnings.warn(
            "ignores_padding=True is not true of this model: the length of the padding changed "
            "its outputs for a trial jet. Each jet is padded as it would be alone",
            stacklevel=2,
        )
        return found

    def room_for(self, small: PaddedInputs) -> int:
        first = next(each for each in small.collections if each.has_mask)
        own = first.alone(_ONLY).item()
        for least in range(own, (first.shortest or 0) + 1):
            if self.outputs_of([(small, self.alone(small.with_room(least)))]) is not None:
                return least if least > own else 0
        return 0

    def any_length_will_do(self, sizes: tuple[int, int]) -> bool:
        trial = self.made_up(*sizes)
        paddings = self.alone(trial), self.least(trial), self.least(trial) + self.more
        return self.agree([(trial, lengths) for lengths in paddings])

    def made_up(self, in_first: int, in_others: int) -> PaddedInputs:
        wanted = iter([in_first])
        counts = [
            min(next(wanted, in_others), each.lengths.most or in_first)
            if each.has_mask
            else each.sizes[event]
            for each, event in zip(self.inputs.collections, self.longest, strict=True)
        ]
        return self.inputs.made_up_event(self.longest, counts)

    def alone(self, trial: PaddedInputs) -> np.ndarray:
        return np.array([each.alone(_ONLY).item() for each in trial.collections])

    def least(self, trial: PaddedInputs) -> np.ndarray:
        return np.array([each.short(_ONLY).item() for each in trial.collections])

    def outputs_of(self, runs: list[tuple[PaddedInputs, np.ndarray]]) -> np.ndarray | None:
        """A row for each run, or None if the model cannot take one of them."""
        feeds = (trial.arrays(_ONLY, lengths.tolist()) for trial, lengths in runs)
        try:
            results = self.runner.run(feeds, self.outputs)
            return np.array([np.hstack([output.ravel() for output in own]) for own in results])
        except (ValueError, MemoryError):
            return None

    def agree(self, runs: list[tuple[PaddedInputs, np.ndarray]]) -> bool:
        rows, tolerance = self.outputs_of(runs), _ROUNDING[self.runner.precision]
        if rows is None or not np.isfinite(rows).all():
            return False
        allowed = tolerance * abs(rows[0]).max()
        if (rows[0] >= 0).all():  # probabilities near 0 show a change only in their ratio
            allowed = np.minimum(allowed, 100 * tolerance * rows[0])
        return bool((abs(rows - rows[0]) <= allowed).all())

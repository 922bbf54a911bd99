"""Finding out what padding does to a model, by running it on a few events made from real ones.

A mask does not settle that. A ParticleNet may still divide by the padded length, and weaver's
ONNX export of a Particle Transformer gives NaN if a masked four-vector is zero.
"""

from typing import NamedTuple

import numpy as np

from hcol.learn.scoring.outputs import Outputs
from hcol.learn.scoring.padding import PaddedInputs
from hcol.learn.scoring.runners import Runner

#: How far rounding may move an output, relative to the largest.
_ROUNDING = {"float32": 1e-4, "tf32": 1e-2, "bf16": 5e-2}
#: The slots that a trial adds to the least padding.
_MORE_PADDING = 13
#: The particles of a trial's event, in the first collection with a mask and in the others.
_SMALL, _LARGE = (3, 0), ((37, 2), (34, 2))
_ONLY = np.arange(1)


class PaddingEffects(NamedTuple):
    #: Whether any length of padding gives the same outputs.
    ignores_length: bool = False
    #: Whether the usual padding gives NaN, while any other value gives one and the same result.
    needs_ones: bool = False


def padding_effects(
    inputs: PaddedInputs, events: np.ndarray, runner: Runner, outputs: Outputs
) -> PaddingEffects:
    """The runner keeps the answer for each form of its inputs."""
    masked = [each for each in inputs.collections if each.has_mask]
    if not masked:
        return PaddingEffects()
    form = (*inputs.inputs, *((each.lengths, each.shortest) for each in masked), str(outputs))
    if form in runner.trials or not len(events):
        return runner.trials.get(form, PaddingEffects())
    event = events[masked[0].sizes[events].argmax()]
    effects = _Trials(inputs, event, runner, outputs).effects()
    if masked[0].sizes[event]:
        runner.trials[form] = effects
    return effects


class _Trials:
    def __init__(self, inputs: PaddedInputs, event: int, runner: Runner, outputs: Outputs) -> None:
        self.inputs, self.event, self.runner, self.outputs = inputs, event, runner, outputs
        self.more = np.array([_MORE_PADDING * (c.shortest is not None) for c in inputs.collections])

    def effects(self) -> PaddingEffects:
        small = self.made_up(*_SMALL)
        lengths = np.maximum(small.ample_lengths(), self.least(small) + self.more)
        usual = self.outputs_of([(small, lengths)])
        needs_ones = usual is not None and not np.isfinite(usual).all()
        needs_ones = needs_ones and self.agree([(small.padded_with(v), lengths) for v in (1, 2)])
        if needs_ones:
            self.inputs = self.inputs.padded_with(1)
        # A near tie between two neighbours can fall either way, so a large event gets two tries.
        ignores_length = self.any_length_will_do(_SMALL) and any(
            map(self.any_length_will_do, _LARGE)
        )
        return PaddingEffects(ignores_length, needs_ones)

    def any_length_will_do(self, sizes: tuple[int, int]) -> bool:
        trial = self.made_up(*sizes)
        paddings = trial.ample_lengths(), self.least(trial), self.least(trial) + self.more
        return bool(self.more.any()) and self.agree([(trial, lengths) for lengths in paddings])

    def made_up(self, in_first: int, in_others: int) -> PaddedInputs:
        wanted = iter([in_first])
        counts = [
            min(next(wanted, in_others), each.lengths.most or in_first)
            if each.has_mask
            else each.sizes[self.event]
            for each in self.inputs.collections
        ]
        return self.inputs.made_up_event(self.event, counts)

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

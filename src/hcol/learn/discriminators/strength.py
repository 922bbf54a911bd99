"""Trying a decorrelation strength λ on unseen events, and finding the least that is enough."""

from collections.abc import Callable
from dataclasses import dataclass

from hcol.errors import HcolError
from hcol.learn.discriminators.interface import Discriminator, Labelled
from hcol.stats.dependence.correlation import distance_correlation
from hcol.stats.roc import roc_curve

#: The strengths that a search chooses among, as multiples of its first guess.
LADDER = (0.0, *(2.0**power for power in range(-4, 6)))


@dataclass(frozen=True)
class Trial:
    """R is the unbiased estimate here, which has no floor from the number of events."""

    strength: float
    auc: float
    dcor_signal: float
    dcor_background: float

    @property
    def dcor(self) -> float:
        return max(self.dcor_signal, self.dcor_background)


def measure(model: Discriminator, strength: float, unseen: Labelled) -> Trial:
    """How well a model separates unseen events, and how much its score depends on the mass.

    Args:
        model: The trained model.
        strength: The λ that it was trained with, which is only recorded.
        unseen: Events that it was not trained on.

    Returns:
        The `strength`, the `auc`, and the unbiased distance correlations `dcor_signal` and
        `dcor_background` between the score and `unseen.protected`.
    """
    score = model.score(unseen.features)
    signal, background = (
        distance_correlation(
            score[rows], unseen.protected[rows], unseen.weights[rows], unbiased=True
        )
        for rows in (unseen.is_signal, ~unseen.is_signal)
    )
    auc = roc_curve(score, unseen.is_signal, unseen.weights).auc
    return Trial(strength, auc, float(signal), float(background))


def least_strength(
    train: Callable[[float], Discriminator], validation: Labelled, max_dcor: float, guess: float
) -> tuple[Discriminator, Trial]:
    """Find the least λ, to a factor of two, that decorrelates a model enough.

    It bisects, since the distance correlation R falls as λ rises, and so trains at most four
    models.

    Args:
        train: Trains a model with the λ that it is given.
        validation: Events that no model is trained on.
        max_dcor: The greatest R that is allowed, in signal and in background.
        guess: The search covers λ = 0, and from 1/16 to 32 times this.

    Returns:
        The model, and what `measure` says of it.

    Raises:
        HcolError: If no λ is enough.
    """
    low, high = 0, len(LADDER)
    enough, trials = None, []
    while low < high:
        rung = (low + high) // 2
        model = train(guess * LADDER[rung])
        trials.append(measure(model, guess * LADDER[rung], validation))
        if trials[-1].dcor <= max_dcor:
            enough, high = (model, trials[-1]), rung
        else:
            low = rung + 1
    if enough is None:
        best = min(trials, key=lambda trial: trial.dcor)
        raise HcolError(
            f"no λ up to {trials[-1].strength:g} gives R ≤ {max_dcor:g} on "
            f"{len(validation.weights):,} validation events (the best was {best.dcor:.3g}, at "
            f"{best.strength:g}): use more events, or raise max_dcor"
        )
    return enough

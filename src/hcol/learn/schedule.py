"""The learning rate over the course of a training."""

import math

_WARM_UP_SHARE = 0.1


def one_cycle(step: int, steps: int) -> float:
    """The share of the peak rate: a linear rise to 1, then half a cosine down to 0.

    >>> [round(one_cycle(step, 1000), 2) for step in (0, 50, 100, 550, 999)]
    [0.01, 0.51, 1.0, 0.5, 0.0]
    """
    done = (step + 0.5) / steps
    if done < _WARM_UP_SHARE:
        return done / _WARM_UP_SHARE
    return math.cos(math.pi / 2 * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE)) ** 2

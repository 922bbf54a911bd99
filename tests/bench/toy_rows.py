"""A benchmark with one row of each outcome, whose process dies at the end."""

import os
from importlib import import_module

from bench.results import Figure
from bench.timing import Row, alone, compare
from hcol.errors import UnavailableError


def equal(ours, theirs):
    assert ours == theirs, f"{ours} is not {theirs}"


def no_device():
    raise UnavailableError("there is no abacus")


def rows():
    now = [0]

    def taking(seconds, answer=1):
        def call():
            now[0] += seconds
            return answer

        return call

    fake = {"agree": equal, "clock": lambda: now[0], "rounds": 2}
    yield compare("Quick", taking(1), "slow $", taking(3), target=2, **fake)
    yield compare("Wrong", taking(1, answer=2), "slow", taking(3), target=2, **fake)
    yield compare("Too slow", taking(6), "a tenth", taking(2), at_most=2, **fake)
    yield Row("Broken", lambda: 1 / 0)
    yield Row("No peer", lambda: import_module("absent_peer"))
    yield Row("No device", no_device)
    yield alone("Alone", taking(1), check=lambda answer: equal(answer, 2))
    yield Figure("Counted", "none", met=True, numbers={"count": 0})
    yield Row("Dies", lambda: os._exit(3))

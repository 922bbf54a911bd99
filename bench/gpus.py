"""What the GPU rows share: the card's name, and timing by the wall clock once it has finished."""

import time
from functools import partial

from bench import timing
from hcol.kernels.device import require_device

compare = partial(timing.compare, clock=time.perf_counter, memory=False)


def card():
    require_device("cuda")
    from cupy.cuda import runtime

    return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()


def finished(call):
    from cupy.cuda import runtime

    def wait():
        result = call()
        runtime.deviceSynchronize()
        return result

    return wait

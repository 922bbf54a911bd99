"""ParticleNet on a GPU, beside weaver on the same card, both in plain float32."""

import torch

from bench.peers import particle_net_work as work, weaver_net
from hcol.learn.devices import torch_device


def rows():
    torch_device("cuda")
    jets = work.typical_jets(20_000)
    # weaver's convolutions would otherwise round to TF32, and hcol's products do not.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for size in weaver_net.SIZES:
            theirs = weaver_net.weaver_network(size, trim=False)
            yield work.scoring(size, theirs, jets, batch_size=1024, target=2, device="cuda")
            yield work.training(size, 512, target=2, device="cuda")

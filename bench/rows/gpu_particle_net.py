"""ParticleNet on a GPU, beside weaver on the same card and at the same precision."""

from bench.peers import particle_net_work as work, weaver_net
from hcol.learn.devices import torch_device


def rows():
    torch_device("cuda")
    jets = work.typical_jets(20_000)
    for size in weaver_net.SIZES:
        for precision in ("float32", "tf32", "bf16"):
            options = {"target": 2, "device": "cuda", "precision": precision}
            yield work.scoring(
                size, weaver_net.weaver_network(size), jets, batch_size=1024, **options
            )
            yield work.training(size, 512, **options)

from hcol.learn.particle_net.network import ParticleNet as ParticleNet
from hcol.learn.particle_net.training import (
    new_network as new_network,
    train_particle_net as train_particle_net,
)

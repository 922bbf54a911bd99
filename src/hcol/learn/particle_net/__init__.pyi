from hcol.learn.particle_net.training import Trained as Trained, new_network as new_network

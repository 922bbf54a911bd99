"""ParticleNet's layers on the CPU, which `hcol.learn.particle_net` puts under torch."""

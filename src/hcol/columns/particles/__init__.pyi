from hcol.columns.particles.model import (
    FIELDS as FIELDS,
    Particles as Particles,
    require_particle_limit as require_particle_limit,
)
from hcol.columns.particles.reading import (
    identity_of as identity_of,
    particle_columns as particle_columns,
    particles_of as particles_of,
    read_particles as read_particles,
    weights_of as weights_of,
)
from hcol.columns.particles.settings import (
    ImpactResolution as ImpactResolution,
    ParticleReading as ParticleReading,
)
from hcol.columns.particles.smearing import impact_width as impact_width

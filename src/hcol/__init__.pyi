# What type checkers and editors see of the names that __init__.py loads on first use.
from hcol.columns.corrections.applying import Corrections as Corrections
from hcol.columns.particles.reading import read_particles as read_particles
from hcol.columns.per_event import per_event as per_event
from hcol.engine.processor import ColumnProcessor as ColumnProcessor
from hcol.engine.runner import run as run
from hcol.engine.signal_grid import fit_patches as fit_patches
from hcol.engine.skims.writing import skim as skim
from hcol.errors import HcolError as HcolError
from hcol.jets.substructure import jet_substructure as jet_substructure
from hcol.learn.boosting_objective import DisCoObjective as DisCoObjective
from hcol.learn.loss import DisCoLoss as DisCoLoss
from hcol.learn.onnx_export import export_onnx as export_onnx
from hcol.learn.particle_net.network import ParticleNet as ParticleNet
from hcol.learn.particle_net.training import train_particle_net as train_particle_net
from hcol.learn.scoring.scorer import Scorer as Scorer
from hcol.stats.building import build_workspace as build_workspace
from hcol.stats.dependence.correlation import (
    distance_correlation as distance_correlation,
    distance_correlation_gradient as distance_correlation_gradient,
    distance_covariance as distance_covariance,
)
from hcol.stats.dependence.independence import independence_test as independence_test
from hcol.stats.fitting import fit as fit

__version__: str
_HOMES: dict[str, str]

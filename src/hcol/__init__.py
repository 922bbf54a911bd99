"""hcol: a high-performance columnar engine for collider physics.

Public names load on first use, so a user of one kernel never imports torch or coffea.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0.dev0"

_HOMES = {
    "ColumnProcessor": "hcol.engine.processor",
    "DisCoLoss": "hcol.learn.loss",
    "DisCoObjective": "hcol.learn.boosting_objective",
    "HcolError": "hcol.errors",
    "ParticleNet": "hcol.learn.particle_net",
    "Scorer": "hcol.learn.scoring",
    "distance_correlation": "hcol.stats.dependence",
    "distance_correlation_gradient": "hcol.stats.dependence",
    "distance_covariance": "hcol.stats.dependence",
    "export_onnx": "hcol.learn.onnx_export",
    "fit": "hcol.stats.fitting",
    "independence_test": "hcol.stats.independence",
    "jet_substructure": "hcol.columns.substructure",
    "read_particles": "hcol.columns.particles",
    "run": "hcol.engine.runner",
    "skim": "hcol.engine.skims",
    "train_particle_net": "hcol.learn.cloud_training",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hcol' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

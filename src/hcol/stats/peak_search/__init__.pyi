from hcol.stats.peak_search.search import (
    PeakSearch as PeakSearch,
    Spurious as Spurious,
    Workspaces as Workspaces,
    blinded_bins as blinded_bins,
    build_peak_search as build_peak_search,
)
from hcol.stats.peak_search.settings import PeakSettings as PeakSettings

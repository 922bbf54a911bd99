from hcol.stats.peak_search.model import Spurious as Spurious, Workspaces as Workspaces
from hcol.stats.peak_search.search import (
    PeakSearch as PeakSearch,
    blinded_bins as blinded_bins,
    build_peak_search as build_peak_search,
)
from hcol.stats.peak_search.settings import PeakSettings as PeakSettings

from hcol.columns.layouts.event_model import (
    ElectronColumns as ElectronColumns,
    EventColumns as EventColumns,
    JetColumns as JetColumns,
    Layout as Layout,
    MuonColumns as MuonColumns,
)
from hcol.columns.layouts.readers import layout_of as layout_of
from hcol.columns.layouts.settings import (
    BranchSettings as BranchSettings,
    WorkingPoints as WorkingPoints,
)

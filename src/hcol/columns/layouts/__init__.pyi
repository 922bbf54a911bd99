from hcol.columns.layouts.readers import Layout as Layout, layout_of as layout_of
from hcol.columns.layouts.settings import (
    BranchSettings as BranchSettings,
    WorkingPoints as WorkingPoints,
)

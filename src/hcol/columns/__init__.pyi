from hcol.columns.branches import Branches as Branches, Jagged as Jagged, Origin as Origin
from hcol.columns.buffers import beside as beside, to_gpu as to_gpu, to_host as to_host
from hcol.columns.io.cache_store import ColumnCache as ColumnCache
from hcol.columns.nanoevents import branches_of as branches_of
from hcol.columns.records import (
    Records as Records,
    gather_rows as gather_rows,
    offsets_after as offsets_after,
    row_of_each as row_of_each,
)

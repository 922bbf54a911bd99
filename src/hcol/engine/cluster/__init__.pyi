from hcol.engine.cluster.connecting import connect as connect
from hcol.engine.cluster.settings import BatchCluster as BatchCluster

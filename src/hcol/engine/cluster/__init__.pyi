from hcol.engine.cluster.connecting import connect as connect

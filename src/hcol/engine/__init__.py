"""Filesets, execution on Dask, accounting, and the stages of a study."""

"""Dependence measures, categories, workspaces and fits."""

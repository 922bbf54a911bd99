"""Losses, networks, training, model files and scoring. Most of their names are in `hcol` itself.

`scoring` applies any model, `particle_net` and `discriminators` train hcol's own, and `inputs`
and `model_files` are what they take and how they are stored.
"""

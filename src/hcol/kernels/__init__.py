"""Compiled loops over flat buffers, for CPU and CUDA."""

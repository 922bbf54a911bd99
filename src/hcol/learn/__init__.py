"""Losses, networks, training, model files and chunked scoring."""

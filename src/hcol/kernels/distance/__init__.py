"""Sums over pairs of rows, from which distance covariance is made: sorted, tiled, or on a GPU."""

"""Distance correlation as it is defined, with n × n matrices in torch."""

import torch


def distances(values):
    if values.ndim == 1:
        return (values[:, None] - values).abs()
    return torch.linalg.vector_norm(values[:, None] - values, dim=2)


def centred(values, w):
    matrix = distances(values)
    means = matrix @ w
    return matrix - means - (means - means @ w)[:, None]


def normalised(weights, like):
    weights = like.new_ones(len(like)) if weights is None else weights
    return weights / weights.sum()


def dense_covariance_squared(x, y, weights=None):
    w = normalised(weights, x)
    return (centred(x, w) * centred(y, w)) @ w @ w


def dense_correlation(x, y, weights=None):
    w = normalised(weights, x)
    a, b = centred(x, w), centred(y, w)
    return ((a * b) @ w @ w / (((a * a) @ w @ w) * ((b * b) @ w @ w)).sqrt()).sqrt()


def dense_unbiased_covariance_squared(x, y, weights=None):
    """S1 - 2 S3 + S2, each averaged over distinct indices. It takes memory of order n⁴."""
    w, a, b = normalised(weights, x), distances(x), distances(y)
    differ = 1 - torch.eye(len(w), dtype=w.dtype)
    two = torch.einsum("i,j,ij->ij", w, w, differ)
    three = torch.einsum("ij,k,ik,jk->ijk", two, w, differ, differ)
    four = torch.einsum("ijk,l,il,jl,kl->ijkl", three, w, differ, differ, differ)
    return (
        torch.einsum("ij,ij,ij", two, a, b) / two.sum()
        - 2 * torch.einsum("ijk,ij,ik", three, a, b) / three.sum()
        + torch.einsum("ijkl,ij,kl", four, a, b) / four.sum()
    )

"""From sums over pairs to V, R and their gradients: the one formula behind every method.

V² = S1 - 2 S3 + S2, the weighted means of a_ij b_ij, a_ij b_ik and a_ij b_kl. The plain estimator
takes them over all indices, and the unbiased one over distinct indices. Either comes to

    V² = Σ_ij K_ij a_ij b_ij + Σ_i w_i k_i a_i b_i + g (Σ_i w_i a_i) (Σ_i w_i b_i),

where a_i and b_i are row sums, and K, k and g depend on the weights alone.

The code runs on numbers for the CPU and on arrays for a GPU. The plain estimator is arithmetic with
no branch on the data, so that a training step never waits for the device.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hcol.errors import InputError
from hcol.kernels.device import Buffer
from hcol.kernels.distance.sums import PairSums, Scalar


class Statistic(NamedTuple):
    """Which number is wanted: R or V, from which estimator, and whether squared."""

    correlation: bool = True
    unbiased: bool = False
    squared: bool = False


class Covariances(NamedTuple):
    """V²(x,x), V²(x,y) and V²(y,y) in the units of the sums, and what their gradients need."""

    xx: Scalar
    xy: Scalar
    yy: Scalar
    #: Σ_i w_i a_i and Σ_i w_i b_i.
    totals: tuple[Scalar, Scalar]
    #: K, as a sum of terms c v_i v_j: each c, with the sums under the weights v.
    pair_terms: list[tuple[Scalar, PairSums]]
    k: Scalar
    g: Scalar

    @property
    def s2(self) -> Scalar:
        """S2 of the plain estimator: the mean of a_ij times the mean of b_ij."""
        return self.g * self.totals[0] * self.totals[1]


def covariances(sums: PairSums, unbiased: bool = False) -> Covariances:
    total, a, b, aa, ab, bb = sums.moments(sums.weights)
    if unbiased:
        pair_terms, k, g = _distinct_indices(sums, total)
        row_terms = sums.moments(sums.weights * k)[3:]
    else:
        inverse = 1 / (total + (total == 0))
        square = inverse * inverse
        pair_terms, k, g = [(square, sums)], -2 * square * inverse, square * square
        row_terms = k * aa, k * ab, k * bb
    ga = g * a
    xx, xy, yy = row_terms[0] + ga * a, row_terms[1] + ga * b, row_terms[2] + g * b * b
    for factor, term in pair_terms:
        aa, ab, bb = term.products
        xx, xy, yy = xx + factor * aa, xy + factor * ab, yy + factor * bb
    return Covariances(xx, xy, yy, (a, b), pair_terms, k, g)


def _distinct_indices(
    sums: PairSums, total: Scalar
) -> tuple[list[tuple[Scalar, PairSums]], Buffer, Scalar]:
    """K, k and g of the unbiased estimator."""
    w = sums.weights
    squares = w * w
    p2, p3, p4 = squares.sum(), (squares * w).sum(), (squares * squares).sum()
    # Sums of weight products over two, three and four distinct indices.
    two = total**2 - p2
    three = total * two - 2 * (total * p2 - p3)
    four = total * three - 3 * (p2 * two - 2 * (total * p3 - p4))
    if not four > 1e-9 * total**4:
        raise InputError(
            "the unbiased estimator needs at least 4 rows that carry weight: "
            "give more rows, or leave `unbiased` off"
        )
    k = -2 / three - 4 / four * w
    # K_ij = w_i w_j (1/two + (w_i + w_j)/three + 2 w_i w_j/four).
    if (squares == w).all():
        return [(1 / two + 2 / three + 2 / four, sums)], k, 1 / four
    shift = four / (2 * three)
    completed_square = sums.reweighted(squares + shift * w)
    return [(1 / two - shift / three, sums), (2 / four, completed_square)], k, 1 / four


def evaluate(
    sums: PairSums, statistic: Statistic, sides: Sequence[int] = ()
) -> tuple[Scalar, list[Buffer]]:
    """The statistic, and its gradient of shape (d, n) for each side asked for: 0 is x, 1 is y."""
    v = covariances(sums, statistic.unbiased)
    # `slope` is the derivative of `value` with respect to V²(x,y).
    if statistic.correlation:
        # What rounding leaves of a variance of zero must not be divided by.
        floor = 1e-13 * v.pair_terms[0][0]
        varies = (v.xx > floor * sums.products[0]) & (v.yy > floor * sums.products[2])
        constant = 1 - varies
        variances = v.xx * varies + constant, v.yy * varies + constant
        slope = varies * (variances[0] * variances[1]) ** -0.5
    else:
        slope = sums.units[0] * sums.units[1]
    value = slope * v.xy
    if statistic.correlation:
        value = value - (value > 1) * (value - 1)
    if not (statistic.squared and statistic.unbiased):
        value = abs(value * (value > 0))
    if not statistic.squared:
        value = value**0.5
        slope = slope * (value > 0) / (2 * value + (value == 0))

    gradients = []
    for side in sides:
        # R² also falls with V²(x,x), in which x stands twice.
        self_term = -v.xy / variances[side] if statistic.correlation else 0.0
        gradients.append(_gradient(sums, v, side, 2 * slope / sums.units[side], self_term))
    return value, gradients


def _gradient(
    sums: PairSums, v: Covariances, side: int, scale: Scalar, self_term: Scalar
) -> Buffer:
    """The gradient of scale (self_term V²(x',x) + V²(x',y)) / 2 with respect to x', at x' = x."""
    (factor, _), *further = v.pair_terms
    p = self_term * sums.rows[side]
    p += sums.rows[1 - side]
    p *= v.k
    p += v.g * (self_term * v.totals[side] + v.totals[1 - side])
    p *= 0.5 / factor
    gradient = sums.gradient(side, scale * factor, self_term, p)
    for factor, term in further:
        gradient += term.gradient(side, scale * factor, self_term, 0 * p)
    return gradient

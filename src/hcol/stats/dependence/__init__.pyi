from hcol.stats.dependence.correlation import (
    distance_correlation as distance_correlation,
    distance_correlation_gradient as distance_correlation_gradient,
    distance_covariance as distance_covariance,
)
from hcol.stats.dependence.independence import independence_test as independence_test

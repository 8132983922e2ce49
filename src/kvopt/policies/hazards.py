"""Estimates how likely each kind of block is to be reused at each age, from few observations.

A hazard is reuses per unit of exposure. Each level of detail starts from the level above it, and
moves away only as far as its own observations justify: a prior, the roles together, one role, a
factor for each feature within the role, and the single kind.
"""

import numpy as np

from kvopt.arrays import Floats

OPENING, CONTINUING, SHARED = range(3)  # the roles

# How many observed reuses weigh as much as the level above.
_POOLED_DOUBT, _ROLE_DOUBT, _DETAIL_DOUBT = 1, 3, 10
_ROUNDS = 3

_FEATURE_AXES, _AGE_AXIS = (1, 2), 3


def fit_hazards(prior: Floats, reuses: Floats, exposure: Floats) -> Floats:
    """`prior` is by age. The other arrays, and the result, are by role, two features and age."""

    def adjustment(hazards: Floats, summed_axes: tuple[int, ...], doubt: int) -> Floats:
        observed = reuses.sum(summed_axes, keepdims=True)
        expected = (hazards * exposure).sum(summed_axes, keepdims=True)
        return np.asarray((observed + doubt) / (expected + doubt))

    # Shared prefixes come back at once and all the time, which says nothing about the others.
    observed, exposed = reuses[:SHARED].sum((0, 1, 2)), exposure[:SHARED].sum((0, 1, 2))
    pooled = prior * (observed + _POOLED_DOUBT) / (prior * exposed + _POOLED_DOUBT)
    first = second = by_role = np.ones((1, 1, 1, 1))
    # Each part is fitted given the others, so that correlated features do not count twice.
    for _ in range(_ROUNDS):
        factors = first * second
        by_role = pooled * adjustment(pooled * factors, (*_FEATURE_AXES, _AGE_AXIS), _DETAIL_DOUBT)
        by_role = by_role * adjustment(by_role * factors, _FEATURE_AXES, _ROLE_DOUBT)
        first = adjustment(by_role * second, (_FEATURE_AXES[1], _AGE_AXIS), _DETAIL_DOUBT)
        second = adjustment(by_role * first, (_FEATURE_AXES[0], _AGE_AXIS), _DETAIL_DOUBT)
    hazards = by_role * first * second
    return hazards * adjustment(hazards, (), _DETAIL_DOUBT)

"""Estimates how likely each kind of block is to be reused at each age, from few observations.

A hazard is reuses per unit of exposure. Each level of detail starts from the level above it, and
moves away only as far as its own observations justify: all blocks, then a role, then a factor for
each feature within the role, then the single kind.
"""

import numpy as np

from kvopt.arrays import Floats

# The same at every age on a logarithmic scale, which makes older blocks worth less: LRU.
_PRIOR_HAZARD = 0.05
# How many observed reuses weigh as much as the level above.
_POOLED_DOUBT, _ROLE_DOUBT, _DETAIL_DOUBT = 1, 3, 10
_ROUNDS = 3

_FEATURE_AXES, _AGE_AXIS = (1, 2), 3


def fit_hazards(reuses: Floats, exposure: Floats) -> Floats:
    """All three arrays are indexed by role, two features and age."""

    def adjustment(hazards: Floats, summed_axes: tuple[int, ...], doubt: int) -> Floats:
        observed = reuses.sum(summed_axes, keepdims=True)
        expected = (hazards * exposure).sum(summed_axes, keepdims=True)
        return np.asarray((observed + doubt) / (expected + doubt))

    pooled = np.full((1, 1, 1, 1), _PRIOR_HAZARD)
    pooled = pooled * adjustment(pooled, (0, *_FEATURE_AXES), _POOLED_DOUBT)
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

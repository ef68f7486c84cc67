"""What counts as agreement. A distance is about half a relative error, and 0.7 between unrelated tensors."""

from msacc_nb.core import float_limits

CLOSE = 0.05
"""As near as rounding leaves two runs of one model."""
ALIKE = 0.35
"""Too near for chance."""
WEAK = 0.6
"""What may be left of a likeness behind a gross fault."""
UNRELATED = 0.7
SEVERAL = 3
"""Values pair nothing unless so many tensors show it."""
STANDS_OUT = 6
"""A tensor that is so many times further off than those made from it is not what they were made from."""
ORDER_SLACK = 4
"""How many tensors out of turn a parallel branch may run."""


def rounding_of(dtype: str) -> float:
    """The distance that a type's own rounding may put between two copies of a tensor."""
    limits = float_limits(dtype)
    return min(limits.epsilon, CLOSE) if limits else 0.0

"""The health rules. Pass one to ``writers=`` to change its thresholds, or to switch it off.

>>> rules = [DeadUnitsRule(share=0.5), DivergenceRule(every=None)]
"""

from .dead_units import DeadUnitsRule
from .divergence import DivergenceRule
from .exploding_gradient import ExplodingGradientRule
from .no_gradient import NoGradientRule
from .non_finite import NonFiniteRule
from .not_updating import NotUpdatingRule
from .saturated_units import SaturatedUnitsRule
from .vanishing_gradient import VanishingGradientRule

__all__ = [
    "DeadUnitsRule",
    "DivergenceRule",
    "ExplodingGradientRule",
    "NoGradientRule",
    "NonFiniteRule",
    "NotUpdatingRule",
    "SaturatedUnitsRule",
    "VanishingGradientRule",
]

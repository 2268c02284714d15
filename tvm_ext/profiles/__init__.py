"""What a vendor's tool accepts: profiles, their predicates and the checker."""

from .checker import check
from .entries import Budget, DirectEdge, Limit, SharedTensor
from .findings import Findings, Problem
from .profile import Profile
from .reading import BUILT_IN, ProfileLike, load

__all__ = [
    "BUILT_IN",
    "Budget",
    "DirectEdge",
    "Findings",
    "Limit",
    "Problem",
    "Profile",
    "ProfileLike",
    "SharedTensor",
    "check",
    "load",
]

"""Old names."""

from .error import errors_of
from .tolerances import for_build as default_tolerance

__all__ = ["default_tolerance", "errors_of"]

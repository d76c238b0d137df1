"""The built-in writers that have settings of their own. Pass one to ``writers=`` to use them."""

from .image_grid import ImageGridWriter

__all__ = ["ImageGridWriter"]

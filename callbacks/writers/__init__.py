"""The built-in writers that have settings of their own. Pass one to ``writers=`` to use them."""

from .embeddings import EmbeddingsWriter
from .graph import GraphWriter
from .image_grid import ImageGridWriter
from .weight_images import WeightImagesWriter

__all__ = ["EmbeddingsWriter", "GraphWriter", "ImageGridWriter", "WeightImagesWriter"]

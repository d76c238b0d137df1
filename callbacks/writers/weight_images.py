"""Weights drawn as pictures."""

from collections.abc import Iterator

from ..health.rule import check_range
from ..images.weights import draw
from ..needs import Need
from ..network import Network
from ..records import Image, Record
from ..sample import Sample
from ..writer import OwnCadence, Writer


class WeightImagesWriter(Writer):
    """Writes ``weight_images/<parameter>``: dense kernels, convolution filters and biases.

    A large parameter is cut on its device, and its picture's description says how much is shown.

    Args:
        every: Steps between pictures, or ``"epoch"``. By default 500.
        max_size: The most values along each side of a picture. A vector shows four times as many.

    >>> WeightImagesWriter(every="epoch").name
    'weight_images'
    """

    name = "weight_images"
    every = 500
    needs = (Need("network"),)

    def __init__(self, every: OwnCadence = "default", *, max_size: int = 128) -> None:
        super().__init__(every)
        self._max_size = max(1, int(check_range("max_size", max_size, 0)))

    def write(self, sample: Sample) -> Iterator[Record]:
        network: Network = sample["network"]["network"]
        for name, weight in network.weights().items():
            if weight.shape and all(weight.shape):
                yield Image(sample.tag("weight_images", name), *draw(weight, self._max_size))

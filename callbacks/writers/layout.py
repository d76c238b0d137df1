"""The Custom Scalars tab."""

import re
from collections.abc import Iterator

from .. import tags
from ..records import Layout, Record
from ..sample import Sample
from ..writer import Writer

_CHARTS = {"gradient_norm": "Gradient norms", "update_ratio": "Update ratios"}


class LayoutWriter(Writer):
    """Puts all of a model's gradient norms on one chart, and its update ratios on another."""

    name = "layout"
    every = "epoch"

    def start(self, sample: Sample) -> Iterator[Record]:
        charts = {
            f"{title} of {model}" if model else title: [f"^{re.escape(tags.join(group, model))}/"]
            for model in sample.models
            for group, title in _CHARTS.items()
        }
        yield Layout({"All layers": charts})

    def write(self, sample: Sample) -> tuple[()]:
        return ()

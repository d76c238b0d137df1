"""Which fastai is installed. The two versions share little but the name."""

from importlib import import_module
from typing import Any

import fastai

IS_FASTAI_1: bool = fastai.__version__.startswith("1.")

#: ``data1`` or ``data2``, which have the same functions.
host: Any = import_module(".data1" if IS_FASTAI_1 else ".data2", __package__)

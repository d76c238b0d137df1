"""Numbers and any framework's tensors as host values, by duck typing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..needs import Need
from ..stats.reference import summarize
from ..stats.summary import Summary

_PLAIN_NUMBERS = (float, int, np.floating)
_WHOLE_NUMBERS = (int, np.integer)
_HISTOGRAM = Need("weights", histogram=True)


def to_array(values: Any) -> NDArray[Any]:
    """The values on the host. The array may share the tensor's memory."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        if getattr(tensor, "is_quantized", False):
            tensor = tensor.dequantize()
        try:
            values = tensor.numpy(force=True)
        except TypeError:  # NumPy lacks the type, as with bfloat16.
            values = tensor.to_dense().float().numpy(force=True)
    elif hasattr(values, "numpy"):  # TensorFlow's __array__ fails on one bfloat16 number.
        values = values.numpy()
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_array(tensor) for tensor in values]
    array = np.asarray(values)
    if array.dtype.kind in "OSUmM" or array.dtype.names:
        raise TypeError(f"expected numbers, not {values!r:.80}")
    return array


def to_number(value: Any) -> float:
    if isinstance(value, _PLAIN_NUMBERS):
        return float(value)
    array = to_array(value)
    if array.size != 1:
        raise ValueError(f"a scalar must be one number, not an array of shape {array.shape}")
    if array.dtype.kind == "c":
        raise TypeError(f"a scalar must be real, not {array.item()}")
    return float(array.item())


def to_step(step: Any) -> int:
    if step is None:
        return 0
    if isinstance(step, _WHOLE_NUMBERS):
        number = int(step)
    else:
        value = to_number(step)
        if not value.is_integer():
            raise ValueError(f"a step must be a whole number, not {value}")
        number = int(value)
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"a step must fit in 64 bits, not {number}")
    return number


def to_histogram(values: Any) -> Summary:
    """Count every value. A sparse tensor's zeros are counted without being stored."""
    if getattr(values, "is_sparse", False):
        stored = to_array(values.detach().coalesce().values())
        return summarize(stored, _HISTOGRAM, dense_shape=values.shape)
    if hasattr(values, "dense_shape") and hasattr(values, "indices"):
        places, repeats = np.unique(to_array(values.indices), axis=0, return_inverse=True)
        rows = to_array(values.values)
        stored = np.zeros((len(places), *rows.shape[1:]), np.result_type(rows, np.float32))
        np.add.at(stored, repeats.reshape(-1), rows)
        return summarize(stored, _HISTOGRAM, dense_shape=to_array(values.dense_shape).tolist())
    return summarize(to_array(values), _HISTOGRAM)

"""A fastai 2 learner's data."""

from typing import Any

import torch
from fastai.torch_core import TensorImageBase, to_device

from ..torch.examples import first_batch

_MOST_DECODED = 64


def loaders(learn: Any) -> dict[str, Any]:
    return dict(zip(("train_batch", "valid_batch"), learn.dls.loaders, strict=False))


def fetch(learn: Any, loader: Any, count: int) -> tuple[Any, Any] | None:
    """The inputs and targets of a loader's first items, leaving the loader as it is."""
    if not len(loader):
        return None
    if not hasattr(loader, "one_batch"):
        batch = first_batch(loader, count)
    elif loader.indexed:
        size = loader.bs and min(count, loader.bs)
        batch = loader.new(shuffle=False, drop_last=False, num_workers=0, bs=size).one_batch()
    else:
        raise TypeError("a fixed batch cannot be taken from a stream without using it up")
    batch = to_device(tuple(batch), next(learn.model.parameters()).device)
    inputs = getattr(learn.dls, "n_inp", max(1, len(batch) - 1))
    return batch[:inputs], batch[inputs:]


def decode(learn: Any, inputs: Any, prediction: Any, targets: Any) -> dict[str, Any]:
    """Undo the batch transforms. A prediction that looks like the target is decoded like it."""
    transforms = getattr(learn.dls.train, "after_batch", None)

    def decoded(value: Any) -> Any:
        if not isinstance(value, TensorImageBase) or not hasattr(transforms, "decode"):
            return value
        first = value.detach()[:_MOST_DECODED]
        if not first.is_floating_point():  # A mask.
            return first
        result = transforms.decode((first.float().clone(),))[0]  # type: ignore[union-attr]
        return result if result.is_floating_point() else result.clamp(0, 255).to(torch.uint8)

    target = targets[0] if targets else None
    is_alike = isinstance(prediction, torch.Tensor) and isinstance(target, TensorImageBase)
    if (
        is_alike
        and target is not None
        and prediction.shape == target.shape
        and target.is_floating_point()
    ):
        prediction = prediction.detach().as_subclass(type(target))
    elif isinstance(prediction, torch.Tensor):  # Logits inherit the input's type, but are no image.
        prediction = prediction.detach().as_subclass(torch.Tensor)
    return {
        "input": [decoded(each) for each in inputs],
        "prediction": decoded(prediction),
        "target": decoded(target),
    }


def class_names(learn: Any) -> tuple[str, ...]:
    vocab = getattr(learn.dls, "vocab", None)
    return () if vocab is None else tuple(map(str, vocab))


def has_master_weights(learn: Any) -> bool:
    return any(type(each).__name__ == "NonNativeMixedPrecision" for each in learn.cbs)

"""Brings back fastai 1's ``learn.callbacks.append(...)`` on fastai 2.

Python looks up ``learn.callbacks`` before it builds the argument, so no constructor of ours can
supply it. It has to be a property of the class, installed when this adapter is imported.
"""

from collections.abc import Iterable
from typing import Any


class CallbackList(list[Any]):
    """The learner's callbacks. Adding or removing one here does so on the learner."""

    def __init__(self, learn: Any, shown: Iterable[Any]) -> None:
        super().__init__(shown)
        self._learn = learn

    def append(self, callback: Any) -> None:
        self._learn.add_cb(callback)
        super().append(callback)

    def extend(self, callbacks: Iterable[Any]) -> None:
        for callback in callbacks:
            self.append(callback)

    def remove(self, callback: Any) -> None:
        super().remove(callback)
        self._learn.remove_cb(callback)

    def __iadd__(self, callbacks: Iterable[Any]) -> "CallbackList":  # type: ignore[misc]
        self.extend(callbacks)
        return self


class _ModelsOwnList(CallbackList):
    """A learner passes on its model's attributes, so a model's own list must keep working."""

    def append(self, callback: Any) -> None:
        from fastai.callback.core import Callback

        if isinstance(callback, Callback):
            self._learn.add_cb(callback)
        else:
            self._learn.model.callbacks.append(callback)
            list.append(self, callback)

    def remove(self, callback: Any) -> None:
        if callback in self:
            self._learn.model.callbacks.remove(callback)
            list.remove(self, callback)
        else:
            self._learn.remove_cb(callback)


def install() -> None:
    from fastai.learner import Learner

    if "callbacks" not in vars(Learner):
        Learner.callbacks = property(_get, _set, doc=CallbackList.__doc__)


def _get(learn: Any) -> Any:
    if "callbacks" in vars(learn):
        return vars(learn)["callbacks"]
    if not hasattr(learn.model, "callbacks"):
        return CallbackList(learn, learn.cbs)
    own = learn.model.callbacks
    return _ModelsOwnList(learn, own) if isinstance(own, list) else own


def _set(learn: Any, value: Any) -> None:
    if not isinstance(value, CallbackList):  # `+=` has already done its work.
        vars(learn)["callbacks"] = value

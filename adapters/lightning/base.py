"""The life cycle of a Lightning fit, which both callbacks share."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torch import nn

from trainvitals.callbacks.base import CallbackBase

from ..torch.observer import open_fit

# Each package accepts only its own Callback class, so ours descends from all that are installed.
_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_Callback: Any = type(
    "Callback",
    tuple(import_module(module).Callback for name, module in _PACKAGES.items() if find_spec(name)),
    {},
)


class LightningCallback(CallbackBase, _Callback):
    """Opens the Monitor when training starts, after any tuner and the sanity check."""

    _position: int | None = None
    _has_unreported_epoch = False

    @property
    def state_key(self) -> str:
        """Callbacks of one class are told apart by their order, which a resumed run repeats."""
        position = id(self) if self._position is None else self._position
        return f"trainvitals.{type(self).__name__}[{position}]"

    def setup(self, trainer: Any, pl_module: nn.Module, stage: str) -> None:
        self._position = [each for each in trainer.callbacks if type(each) is type(self)].index(
            self
        )

    def on_train_start(self, trainer: Any, pl_module: nn.Module) -> None:
        self._open_fit(trainer, {})

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        self._monitor.begin_step(ends_epoch=batch_idx + 1 == trainer.num_training_batches)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._monitor.end_step()
        if self._monitor.should_stop:
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        # The module's own hook, where it often logs the epoch's metrics, has yet to run.
        self._has_unreported_epoch = True

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._report_epoch(trainer)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report_epoch(trainer)
        self._close(None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._close(exception)

    def _open_fit(self, trainer: Any, models: Mapping[str, nn.Module]) -> None:
        # Reading log_dir is a broadcast, so every rank does it, whatever its options.
        logger_dir = trainer.log_dir if getattr(type(trainer.logger), "log_dir", None) else None
        batches_done = trainer.fit_loop.epoch_loop.batch_progress.total.processed
        self._has_unreported_epoch = False
        open_fit(
            self._open,
            type(self).__name__,
            models,
            default_dir=logger_dir and str(logger_dir),
            resumed_at=batches_done if trainer.ckpt_path and batches_done else None,
        )

    def _report_epoch(self, trainer: Any) -> None:
        if self._has_unreported_epoch:
            self._has_unreported_epoch = False
            self._end_epoch(trainer)
            if self._monitor.should_stop:
                trainer.should_stop = True

    def _end_epoch(self, trainer: Any) -> None:
        self._monitor.end_epoch({})

    def _close(self, error: BaseException | None) -> None:
        self._monitor.close(error)

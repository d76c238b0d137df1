"""Follows a reported leak, to take the finding back if the growth ends."""

from .growth import Trend
from .verdict import Leak


class Standing:
    """Asks the holder itself where it can, since other growth may hide that this has ended.

    Attributes:
        size: About how many bytes the holder kept when it last grew.
    """

    def __init__(self, leak: Leak, trend: Trend, step: int, patience: float, rate: float) -> None:
        """``rate`` is that of ``trend``, and ``patience`` the steps of calm that end it."""
        self._signal_rate = min(rate, leak.rate)
        self.leak, self.trend, self.patience = leak, trend, patience
        self.size = float(leak.holder.size if leak.holder else 0)
        self.grew_at = step
        self._most = self._amount()

    def reason_to_withdraw(self, step: int) -> str | None:
        amount = self._amount()
        if amount is None or self._most is None:
            return self._judge_by_signal(step)
        if amount > self._most:
            self._note_growth(step)
            self._most = amount
        elif amount < self._most / 2:
            return "the memory was given back"
        return "the growth has levelled off" if step - self.grew_at >= self.patience else None

    def _judge_by_signal(self, step: int) -> str | None:
        lows, noise = self.trend.lows[-4:], max(self.trend.falls[-4:], default=0)
        rate = self.trend.rate_over(max(self.patience, 3 * noise / self._signal_rate))
        if lows and lows[-1] < max(lows) - self._gained():
            return "the memory was given back"
        if rate is not None and rate < 0.15 * self._signal_rate:
            return "the growth has levelled off"
        self._note_growth(step)
        return None

    def _gained(self) -> float:
        return max(self.size / 2, 2 * self.leak.rate * self.patience)

    def _note_growth(self, step: int) -> None:
        self.size += self.leak.rate * (step - self.grew_at)
        self.grew_at = step

    def _amount(self) -> int | None:
        if self.leak.holder is None:
            return None
        extent = self.leak.holder.probe.measure()
        # The length of a chain, of nodes or of objects, would cost a walk to read.
        is_a_chain = extent is not None and extent.stamp and self.leak.holder.item_rate <= 0
        return None if extent is None or is_a_chain else extent.amount

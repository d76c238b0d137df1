"""Decides which growth is a leak, and of what cause."""

from dataclasses import dataclass, replace
from typing import Literal

from .holders import Holder
from .inquiry import Inquiry, Interval
from .line_watch import Line
from .readings import Signal

Cause = Literal["objects", "autograd-graph", "worker", "native", "device"]

#: Bytes a step. A history of numbers, such as each framework keeps, stays below both.
LEAST_DATA_RATE, LEAST_OBJECT_RATE = 512, 4096
#: Growth that nothing in Python accounts for needs more, as there is no second witness.
LEAST_UNHELD_RATE, LEAST_UNHELD_RISE = 4096, 256 * 1024
#: A further holder is named if it grows at least this much as fast as the first.
LESSER_SHARE = 0.2
MOST_LEAKS = 3
#: What is emptied each epoch is a leak all the same once it takes this share of what is free.
RESET_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Leak:
    """``lead`` is something that grows alongside an unheld leak, but is too small to be blamed."""

    cause: Cause
    rate: float
    signal: Signal
    holder: Holder | None = None
    line: Line | None = None
    lead: Holder | None = None

    @property
    def subject(self) -> str:
        unheld = {"worker": "loader workers", "device": "device memory"}
        return self.holder.name if self.holder else unheld.get(self.cause, "native memory")


def is_suspect(holder: Holder, free: float) -> bool:
    """Whether its growth is of a size or kind that matters, and has no end in sight."""
    if holder.bound is not None or (holder.is_reset and holder.size < RESET_SHARE * free):
        return False
    return (
        holder.data_rate >= LEAST_DATA_RATE
        or holder.rate >= LEAST_OBJECT_RATE
        or holder.node_rate >= 0.5
        # Each of these also runs at every step, so training slows down however small they are.
        or (holder.contents.nature == "hooks" and holder.item_rate > 0)
    )


def judge(inquiry: Inquiry, signal: Signal, suspects: list[Holder], last_only: bool) -> list[Leak]:
    """The leaks that a finished inquiry shows, largest first."""
    intervals = inquiry.intervals[-1:] if last_only else inquiry.intervals
    rates = [_rate(interval, signal) for interval in inquiry.intervals]
    steps = sum(interval.steps for interval in intervals)
    rate = sum(_rate(interval, signal) * interval.steps for interval in intervals) / steps
    # What we keep ourselves is on this process's heap.
    own_rate = 0.0 if signal in ("workers", "device") else inquiry.own_rate()
    unexplained = rate - own_rate - sum(holder.rate for holder in inquiry.holders)

    leaks: list[Leak] = []
    for holder in suspects:
        cause: Cause = "autograd-graph" if holder.node_rate > 0 else "objects"
        leak = Leak(cause, holder.rate, signal, holder, inquiry.watch.line_of(holder.name))
        if _is_borne_out(holder, intervals[-1]) and _is_distinct(leak, leaks):
            leaks.append(leak)
    if leaks and unexplained > 0 and _keeps_unseen(leaks[0]):
        # Graphs, figures and traces have native parts that only the process's growth shows.
        leaks[0], unexplained = replace(leaks[0], rate=leaks[0].rate + unexplained), 0

    is_steady = min(rates) >= 0.5 * max(rates) or (last_only and min(rates) > 0)
    is_large = unexplained >= max(LEAST_UNHELD_RATE, LEAST_UNHELD_RISE / steps, 0.5 * rate)
    has_seen_all = inquiry.scope in ("heap", "none")
    if is_steady and is_large and has_seen_all and not _may_hide(inquiry, suspects):
        causes: dict[Signal, Cause] = {"workers": "worker", "device": "device"}
        lead = next((h for h in inquiry.holders if h.is_users and _is_opaque(h)), None)
        leaks.append(Leak(causes.get(signal, "native"), unexplained, signal, lead=lead))
    leaks.sort(key=lambda leak: -leak.rate)
    return [leak for leak in leaks[:MOST_LEAKS] if leak.rate >= LESSER_SHARE * leaks[0].rate]


def is_explained(inquiry: Inquiry, rate: float) -> bool:
    """Whether the holders found so far account for growth at this rate."""
    weighed = sum(holder.rate for holder in inquiry.holders)
    return weighed >= 0.7 * rate


def explains_last_interval(inquiry: Inquiry, signal: Signal) -> bool:
    rate = _rate(inquiry.intervals[-1], signal)
    return rate > 0 and is_explained(inquiry, rate)


def _rate(interval: Interval, signal: Signal) -> float:
    if signal in ("workers", "device"):
        return interval.rate(signal)
    # Memory that is only touched for the first time, or that malloc keeps free, is no leak.
    resident, mapped = interval.rate("resident"), interval.rate("mapped")
    outside_malloc = mapped if 0.3 * mapped <= resident else resident
    if "heap" not in interval.gains:
        return max(outside_malloc, interval.rate("objects"))
    beyond_objects = outside_malloc if signal == "resident" else 0
    return interval.rate("heap") + max(interval.rate("objects"), beyond_objects)


def _is_borne_out(holder: Holder, interval: Interval) -> bool:
    """A holder may only be taking over what was there already, as from a dataset in memory."""
    if "heap" not in interval.gains or holder.contents.nature == "hooks":
        return True
    gained = max(interval.rate("heap", "objects"), interval.rate("rss"), interval.rate("device"))
    return gained >= 0.2 * holder.rate or gained < -holder.rate  # Something else was emptied.


def _is_distinct(leak: Leak, larger: list[Leak]) -> bool:
    """One line, or one library's bookkeeping, may feed several containers."""
    if leak.holder is not None and not leak.holder.is_users and larger:
        return False
    return leak.line is None or all(leak.line != other.line for other in larger)


def _keeps_unseen(leak: Leak) -> bool:
    holder = leak.holder
    if holder is None or holder.contents.nature == "hooks":
        return False
    return holder.node_rate > 0 or holder.data_rate < 0.8 * holder.rate


def _may_hide(inquiry: Inquiry, suspects: list[Holder]) -> bool:
    """Whether an excused holder could own the unexplained growth, in parts we cannot weigh."""
    excused = [h for h in inquiry.holders if h.bound is not None or h.is_reset]
    return any(_is_opaque(holder) for holder in excused if holder not in suspects)


def _is_opaque(holder: Holder) -> bool:
    is_plain = holder.contents.item.startswith("builtins.")
    return not is_plain and holder.data_rate < 0.5 * holder.rate

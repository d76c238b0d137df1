"""Pairs frees with allocations, for every source of a timeline."""

from dataclasses import dataclass
from itertools import repeat

from .gaps import Gaps
from .model import Row, Timeline, new_tuple


@dataclass(slots=True)
class Block:
    """A piece of memory. Its kernel may change until it is freed, so rows are named last."""

    id: int
    allocator: str
    size: int
    kernel: str
    address: int = 0

    def rename(self, kernel: str) -> None:
        if _is_real(kernel) or not _is_real(self.kernel):
            self.kernel = kernel or self.kernel


class Ledger:
    """The beginnings and ends of blocks, in order."""

    def __init__(self) -> None:
        # Two dicts, since a pair for each entry would be more work for the garbage collector.
        self._blocks: dict[int, Block] = {}
        self._sizes: dict[int, int] = {}

    def add(self, index: int, block: Block) -> None:
        self._blocks[index], self._sizes[index] = block, block.size

    def free(self, index: int, block: Block) -> None:
        self._blocks[index], self._sizes[index] = block, -block.size

    def cancel(self, index: int) -> None:
        del self._blocks[index], self._sizes[index]

    def timeline(self, gaps: Gaps) -> Timeline:
        blocks = self._blocks.values()
        names = [f"{b.kernel or 'Unknown'}({b.id}-{b.allocator})" for b in blocks]
        allocators = [block.allocator for block in blocks]
        fields = zip(self._sizes, names, self._sizes.values(), allocators, strict=True)
        return Timeline(map(new_tuple, repeat(Row), fields), gaps)


def _is_real(kernel: str) -> bool:
    """Placeholders are "Unknown", "Unknown (from Proto)" and the like. A node has no spaces."""
    return kernel not in ("", "Unknown") and not kernel.startswith("Unknown ")

"""Many tensors laid out as rows of one matrix, so that a few launches reduce them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainvitals.callbacks.stats.flat import scattered

ROW = 512
#: Bounds the scratch memory, which comes to about 40 bytes for each of these elements.
PACK = 2**20


def upload(array: NDArray[np.generic], device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


@dataclass(frozen=True)
class _Piece:
    owner: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return -(-(self.stop - self.start) // ROW)


class Packs:
    """Iterates over ``(matrix, owners)``: padded rows, and the index of each row's tensor.

    Rows are padded with NaN. Each pass builds the matrices anew, so only one exists at a time.
    """

    def __init__(self, flat: Sequence[Tensor], dtype: torch.dtype) -> None:
        """``flat`` holds real, one-dimensional tensors of one device, none of them empty."""
        self.device, self.dtype = flat[0].device, dtype
        self.sizes = np.array([len(tensor) for tensor in flat])
        self._flat = flat
        self._packs: list[list[_Piece]] = [[]]
        used = 0
        for owner, size in enumerate(self.sizes.tolist()):
            for start in range(0, size, PACK):
                piece = _Piece(owner, start, min(start + PACK, size))
                if used + piece.rows * ROW > PACK:
                    self._packs.append([])
                    used = 0
                self._packs[-1].append(piece)
                used += piece.rows * ROW
        self._owners = [
            upload(np.repeat([p.owner for p in pack], [p.rows for p in pack]), self.device).long()
            for pack in self._packs
        ]

    def __len__(self) -> int:
        return len(self._flat)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for pack, owners in zip(self._packs, self._owners, strict=True):
            yield self._matrix(pack), owners

    def sample(self, count: int) -> Tensor:
        """A row for each tensor: its values at up to ``count`` scattered places, then NaN."""
        samples = torch.full((len(self) * count,), torch.nan, dtype=self.dtype, device=self.device)
        for pack in self._packs:
            sources, targets, offset = [], [], 0
            for piece in pack:
                places = scattered(self.sizes[piece.owner], count)
                inside = np.flatnonzero((places >= piece.start) & (places < piece.stop))
                sources.append(places[inside] - piece.start + offset)
                targets.append(inside + piece.owner * count)
                offset += piece.rows * ROW
            source, target = upload(
                np.stack([*map(np.concatenate, (sources, targets))]), self.device
            )
            samples[target] = self._matrix(pack).view(-1)[source]
        return samples.view(len(self), count)

    def _matrix(self, pack: Sequence[_Piece]) -> Tensor:
        first = self._flat[pack[0].owner].dtype
        # With one type, and one that cat takes, the whole pack is converted in one launch.
        is_uniform = all(self._flat[piece.owner].dtype == first for piece in pack)
        dtype = first if is_uniform and first in (torch.float16, torch.bfloat16) else self.dtype
        padding = torch.full((ROW,), torch.nan, dtype=dtype, device=self.device)
        parts = []
        for piece in pack:
            parts.append(self._flat[piece.owner][piece.start : piece.stop].to(dtype))
            parts.append(padding[: (piece.start - piece.stop) % ROW])
        return torch.cat(parts).to(self.dtype).view(-1, ROW)

"""The scalars of any writer's event files, a block at a time and without a framework.

TensorBoard's own readers import TensorFlow where it is installed, and are many times slower.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, types_pb2

from .encode import frame

_BLOCK_BYTES = 2**19
_LENGTH = struct.Struct("<Q")
_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4
#: For each type of tensor: NumPy's name for it, and the field that holds it when it is not packed.
_NUMBERS = {
    types_pb2.DT_FLOAT: ("<f4", "float_val"),
    types_pb2.DT_DOUBLE: ("<f8", "double_val"),
    types_pb2.DT_INT32: ("<i4", "int_val"),
    types_pb2.DT_INT64: ("<i8", "int64_val"),
}


@dataclass(slots=True)
class Batch:
    """What a stretch of a file holds.

    Attributes:
        purge_from: A resume, before these points: all that came earlier is void from this step on.
        points: Each scalar as (tag, step, value), in the order of writing.
        wall_time: When the last event was written, or 0 if there was none.
    """

    purge_from: int | None = None
    points: list[tuple[str, int, float]] = field(default_factory=list)
    wall_time: float = 0.0


class ScalarReader:
    """Reads the first ``size`` bytes of one file, so that a busy writer cannot keep it going.

    Attributes:
        bytes_read: How far it has come.
        damaged_records: How many records were skipped because they fail their checksum.
        is_torn: Whether the file stops inside a record, as that of a live or killed run may.
        lost_from: The byte from which records could no longer be told apart, if there is one.
    """

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._scalar_tags: set[str] = set()
        self.bytes_read = self.damaged_records = 0
        self.is_torn = False
        self.lost_from: int | None = None

    def __iter__(self) -> Iterator[Batch]:
        parse = event_pb2.Event.FromString
        for records in self._blocks():
            batch = Batch()
            for record in records:
                try:
                    event = parse(record)
                except DecodeError:
                    self.damaged_records += 1
                    continue
                values = event.summary.value
                if not values and event.session_log.status == event_pb2.SessionLog.START:
                    yield batch
                    batch = Batch(purge_from=event.step)
                batch.wall_time = event.wall_time
                # Iterating over a repeated field costs more than parsing the event did.
                for value in values[:]:
                    number = value.simple_value or self._other_number(value)
                    if number is not None:
                        batch.points.append((value.tag, event.step, number))
            yield batch

    def _blocks(self) -> Iterator[list[bytes]]:
        rest, wanted = b"", _BLOCK_BYTES
        while more := self._file.read(min(wanted, self._size - self.bytes_read)):
            self.bytes_read += len(more)
            data, start, end, records = rest + more, 0, 0, []
            size = len(data)
            while start + _HEADER_BYTES <= size:
                body = start + _HEADER_BYTES
                end = body + _LENGTH.unpack_from(data, start)[0] + _CHECKSUM_BYTES
                record = data[body : end - _CHECKSUM_BYTES] if end <= size else None
                if record is not None and data.startswith(frame(record), start):
                    records.append(record)
                elif not _is_header(data[start:body]):
                    self.lost_from = self.bytes_read - size + start
                    yield records
                    return
                elif record is None:
                    break
                else:
                    self.damaged_records += 1
                start = end
            rest, wanted = data[start:], max(_BLOCK_BYTES, end - size)
            yield records
        self.is_torn = bool(rest)

    def _other_number(self, value: Any) -> float | None:
        """A plain zero, or a scalar in the form of a tensor, as ``tf.summary`` writes it."""
        kind = value.WhichOneof("value")
        if kind != "tensor":
            return value.simple_value if kind == "simple_value" else None
        # Some writers name the plugin only in a tag's first event.
        if value.metadata.plugin_data.plugin_name == "scalars":
            self._scalar_tags.add(value.tag)
        tensor = value.tensor
        if value.tag not in self._scalar_tags or tensor.dtype not in _NUMBERS:
            return None
        dtype, unpacked = _NUMBERS[tensor.dtype]
        content, numbers = tensor.tensor_content, getattr(tensor, unpacked)
        if len(content) == np.dtype(dtype).itemsize:
            numbers = np.frombuffer(content, dtype)
        return float(numbers[0]) if len(numbers) == 1 else None


def _is_header(header: bytes) -> bool:
    """A header is a length and its checksum, which is also how that length's own frame ends."""
    return frame(header[: _LENGTH.size]).endswith(header)

"""Records to the bytes of an event file."""

import io
import struct
from collections.abc import Iterable
from typing import Any

import google_crc32c
import PIL.Image
from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2

from .. import escape, tags
from ..records import Finding, Histogram, Image, Record, Scalar, Text, Withdrawal


def version_event(wall_time: float) -> bytes:
    return _frame(event_pb2.Event(wall_time=wall_time, file_version="brain.Event:2"))


def summary_event(records: Iterable[Record], step: int, wall_time: float) -> bytes:
    event = event_pb2.Event(wall_time=wall_time, step=step)
    event.summary.value.extend(_value(record) for record in records)
    return _frame(event)


def _frame(event: Any) -> bytes:
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return b"".join([length, _checksum(length), data, _checksum(data)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _value(record: Record) -> Any:
    if isinstance(record, Finding):
        record = Text(tags.FINDINGS, escape.code_block(str(record)))
    elif isinstance(record, Withdrawal):
        record = Text(tags.FINDINGS, escape.plain(f"{record.kind} is withdrawn: {record.reason}"))
    if not isinstance(record, Scalar | Histogram | Image | Text):
        raise TypeError(f"cannot write {record!r}")
    value = summary_pb2.Summary.Value(tag=record.tag)
    if isinstance(record, Scalar):
        value.simple_value = record.value
    elif isinstance(record, Histogram):
        moments, histogram = record.buckets.moments, value.histo
        histogram.min, histogram.max = moments.minimum, moments.maximum
        histogram.num, histogram.sum = moments.count, moments.mean * moments.count
        histogram.sum_squares = (
            moments.mean * moments.mean + moments.std * moments.std
        ) * moments.count
        histogram.bucket_limit.extend(record.buckets.edges[1:].tolist())
        histogram.bucket.extend(record.buckets.counts.tolist())
    elif isinstance(record, Image):
        png, pixels = io.BytesIO(), record.pixels
        PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "PNG")
        value.image.height, value.image.width, value.image.colorspace = pixels.shape
        value.image.encoded_image_string = png.getvalue()
        value.metadata.summary_description = record.description
    else:
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = types_pb2.DT_STRING
        value.tensor.string_val.append(record.markdown.encode(errors="replace"))
    return value

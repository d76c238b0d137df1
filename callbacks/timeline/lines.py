"""Streams the lines of a log, however it was saved."""

import codecs
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

MARKER = "__LOG_MEMORY__"
LONGEST_LINE = 1_000_000
# Small enough that no long line fits inside one chunk, even with every byte spelled out.
_CHUNK = 2**16

# UTF-32's little-endian mark begins with UTF-16's, so it must be tried first.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"BZh91AY&SY": "bzip2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}


@dataclass(frozen=True)
class LongLine:
    """Stands in for a line that was too long to keep."""

    has_record: bool


class Lines:
    """The lines without their ends. The last one is empty, unless the log stops in mid-line.

    Attributes:
        is_broken: Whether compressed data ended early or was corrupt. Known once all is read.
    """

    def __init__(self, log: Any) -> None:
        self._log = log
        self.is_broken = False

    def __iter__(self) -> Iterator[str | LongLine]:
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        tail, long = "", None
        for chunk in chain(self._text(), [None]):
            # NULs are what a crash pads a file with, and half of UTF-16 that lacks its mark.
            # No-break spaces come with a log that was copied from a web page.
            text = (chunk or "").replace("\0", "").replace("\xa0", " ")
            text = newlines.decode(text, final=chunk is None)
            first, *others = text.split("\n")
            tail += first
            if long or len(tail) > LONGEST_LINE:
                long = LongLine(MARKER in tail or bool(long and long.has_record))
                tail = tail[-len(MARKER) :]
            if others:
                yield long or tail
                tail, long = others.pop(), None
                yield from others
        yield long or tail

    def _text(self) -> Iterator[str]:
        chunks = _chunks(self._log)
        first = next(chunks, "")
        chunks = chain([first], chunks)
        return chunks if isinstance(first, str) else self._decoded(chunks)

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        head, chunks = _peek(chunks)
        if head.startswith(b"\x1f\x8b"):
            head, chunks = _peek(self._unzipped(chunks))
        for magic, kind in _ARCHIVES.items():
            if head.startswith(magic):
                raise ValueError(f"the log is a {kind} file; unpack it, or compress it with gzip")
        encoding = next((e for mark, e in _ENCODINGS.items() if head.startswith(mark)), "utf-8")
        return codecs.iterdecode(chunks, encoding, errors="backslashreplace")

    def _unzipped(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Unlike the gzip module, this keeps all that came before a cut."""
        member = zlib.decompressobj(wbits=31)
        try:
            for chunk in chunks:
                while chunk := (chunk.lstrip(b"\0") if member.eof else chunk):
                    if member.eof:
                        member = zlib.decompressobj(wbits=31)
                    yield member.decompress(chunk, _CHUNK)
                    chunk = member.unused_data if member.eof else member.unconsumed_tail
            yield member.flush()
            self.is_broken = not member.eof
        except zlib.error:
            self.is_broken = True


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A pipe may give its first bytes one at a time."""
    head = b""
    while len(head) < 16 and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, chain([head], chunks)


def _chunks(log: Any) -> Iterator[Any]:
    if hasattr(log, "getvalue"):
        log = log.getvalue()
    elif isinstance(log, str) and _names_a_file(log):
        log = Path(log)
    if isinstance(log, str | bytes):
        yield from (log[at : at + _CHUNK] for at in range(0, len(log), _CHUNK))
    elif isinstance(log, os.PathLike):
        with Path(log).open("rb") as file:
            yield from _chunks(file)
    elif hasattr(log, "read"):
        file = _undecoded(log)
        while chunk := file.read(_CHUNK):
            yield chunk
    else:
        raise TypeError(
            f"log must be text, a Path, an open file or a capture, not {type(log).__name__}"
        )


def _names_a_file(text: str) -> bool:
    """Read as a log such a text would be empty, so there is nothing to mistake it for."""
    with suppress(OSError, ValueError):
        return "\n" not in text and MARKER not in text and Path(text).is_file()
    return False


def _undecoded(file: Any) -> Any:
    """A plain ``open(path)`` would stop at gzip, UTF-16, or one stray byte."""
    with suppress(OSError):
        if isinstance(file, io.TextIOWrapper) and file.tell() == 0:
            return file.buffer
    return file

"""Reads one ``__LOG_MEMORY__`` record, which is a protobuf message in text form.

Protobuf's own text parser is far too slow for this, and needs TensorFlow's descriptors.
"""

import re
from typing import NamedTuple

from .model import new_tuple

ALLOCATION, OUTPUT, FREE, DEFERRED_FREE, STEP = "allocation", "output", "free", "deferred", "step"
_KINDS = {
    "TensorAllocation": ALLOCATION,
    "RawAllocation": ALLOCATION,
    "TensorOutput": OUTPUT,
    "TensorDeallocation": FREE,
    "RawDeallocation": FREE,
    "Step": STEP,
}

# Newer protobuf opens a message with a link and a random number of spaces.
_HEAD = re.compile(r"\s*MemoryLog(\w+)\s*\{\s*(?:go[\w.]*/\w+\s+)?", re.ASCII)
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_WORD = r"[-+.\w]+"
_TOKEN = re.compile(
    rf"\s*(?:(\w+)(?::\s*({_STRING}|{_WORD})(?=[\s}}])|(?::\s*|\s*)\{{)|(\}}))", re.ASCII
)
_COUNT = "[0-9]{1,20}"
_SIZES = ("allocated_bytes", "requested_bytes", "num_bytes")
#: The fields that matter, at any depth, and what their values must look like.
_FIELDS = {
    **dict.fromkeys(["allocation_id", "ptr", *_SIZES], _COUNT),
    **dict.fromkeys(["kernel_name", "operation", "allocator_name", "handle"], _STRING),
    "step_id": f"-?{_COUNT}",
    "deferred": "true|false",
}
#: The fields that give each attribute of a `LogRecord` after its kind, best first.
_SOURCES = (
    ("allocation_id",),
    ("allocator_name",),
    _SIZES,
    ("kernel_name", "operation"),
    ("ptr",),
    ("step_id",),
)
_MOST_LAYOUTS = 200
_LONGEST_LAYOUT = 2000


class LogRecord(NamedTuple):
    """One record. As in protobuf, what the log leaves out is zero or empty."""

    kind: str
    id: int
    allocator: str
    size: int
    kernel: str
    address: int
    step: int


class _Layout(NamedTuple):
    pattern: re.Pattern[str]
    kind: str
    groups: tuple[int, ...]


class Reader:
    """Gives what `read_record` does, several times faster.

    A log has few layouts. The first record of each is parsed token by token and turned into a
    regular expression, which reads the later ones in one match.
    """

    def __init__(self) -> None:
        self._layouts: dict[tuple[str, int], list[_Layout]] = {}
        self._room = _MOST_LAYOUTS

    def read(self, text: str) -> LogRecord | None:
        if "\\" in text:  # Escapes are rare, and patterns that need not mind them are faster.
            return read_record(text)
        key = text[:18], text.count(":")
        for pattern, kind, groups in self._layouts.get(key, ()):
            if found := pattern.match(text):
                id, allocator, size, kernel, address, step = found.group(*groups)
                fields = (
                    kind,
                    int(id) if id else 0,
                    allocator,
                    int(size) if size else 0,
                    kernel,
                    int(address) if address else 0,
                    int(step) if step else 0,
                )
                return new_tuple(LogRecord, fields)
        record = read_record(text)
        if record and self._room and len(text) < _LONGEST_LAYOUT:
            self._room -= 1
            self._layouts.setdefault(key, []).append(_layout(text, record.kind))
        return record


def read_record(text: str) -> LogRecord | None:
    """Read what follows the marker, or give None if it is damaged."""
    if 'name: \\"' in text or 'handle: \\"' in text:  # Inside a JSON string, as Docker keeps it.
        text = _unescape(text)
    head = _HEAD.match(text)
    if not head or head[1] not in _KINDS or not (tokens := _tokens(text, head.end())):
        return None
    pairs = [(token[1], token[2]) for token in tokens if token[1] in _FIELDS and token[2]]
    fields = dict(pairs)
    if not fields or len(fields) < len(pairs):
        return None
    if not all(re.fullmatch(_FIELDS[name], value, re.ASCII) for name, value in pairs):
        return None
    kind = DEFERRED_FREE if fields.get("deferred") == "true" else _KINDS[head[1]]
    has_id = "allocation_id" in fields
    if (has_id or kind == FREE) and "allocator_name" not in fields:
        return None
    if has_id and head[1] == "TensorAllocation" and fields.keys().isdisjoint(_SIZES):
        return None
    id, allocator, size, kernel, address, step = (
        fields.get(_best(names, fields), "") for names in _SOURCES
    )
    allocator, kernel = _unescape(allocator[1:-1]), _unescape(kernel[1:-1])
    return LogRecord(
        kind, int(id or 0), allocator, int(size or 0), kernel, int(address or 0), int(step or 0)
    )


def _tokens(text: str, at: int) -> list[re.Match[str]] | None:
    """Up to the brace that closes the message, if it is well formed that far."""
    tokens, depth = [], 1
    while depth:
        if not (token := _TOKEN.match(text, at)):
            return None
        tokens.append(token)
        at = token.end()
        if token[2] is None:
            depth += -1 if token[3] else 1
    return tokens


def _best(names: tuple[str, ...], fields: dict[str, str]) -> str:
    return next((name for name in names if fields.get(name, "0") != "0"), names[0])


def _layout(text: str, kind: str) -> _Layout:
    """``text`` is a sound record without escapes."""
    head = _HEAD.match(text)
    assert head
    tokens = _tokens(text, head.end()) or []
    fields = {token[1]: token[2] for token in tokens if token[2]}
    wanted = [_best(names, fields) for names in _SOURCES]
    # The first group is empty, and stands for any field that this layout lacks.
    pieces = ["()", re.sub(r"(\\ )+", " +", re.escape(head[0]))]
    groups: dict[str, int] = {}
    for token in tokens:
        name, value = token[1], token[2]
        if value is None or name == "deferred" or (name in _SIZES and value == "0"):
            pieces.append(re.escape(token[0]))
            continue
        is_text = value.startswith('"')
        form = '[^"]*' if is_text else _FIELDS.get(name, _WORD)
        if name in _SIZES:
            form = "[1-9][0-9]{0,19}"
        elif name not in _FIELDS and value.isdigit():
            form = "[0-9]+"
        if name in wanted:
            groups[name], form = len(groups) + 2, f"({form})"
        pieces += [re.escape(token[0].removesuffix(value)), f'"{form}"' if is_text else form]
    chosen = tuple(groups.get(name, 1) for name in wanted)
    return _Layout(re.compile("".join(pieces), re.ASCII), kind, chosen)


def _unescape(text: str) -> str:
    return re.sub(r"""\\(["'\\])""", r"\1", text) if "\\" in text else text

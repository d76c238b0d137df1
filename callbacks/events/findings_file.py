"""``findings.jsonl``: one line of strict JSON for each finding, and for each withdrawal."""

import json
import math
import os
from collections.abc import Mapping, Set
from typing import Any

from ..records import Finding, Withdrawal
from .folder import open_folder
from .values import to_array

NAME = "findings.jsonl"
VERSION = 1


def line(record: Finding | Withdrawal, step: int, wall_time: float) -> bytes:
    fields: dict[str, Any] = {
        "version": VERSION,
        "status": "reported" if isinstance(record, Finding) else "withdrawn",
        "kind": record.kind,
        "step": step,
        "subject": record.subject,
    }
    if isinstance(record, Finding):
        fields.update(message=record.message, details=record.details)
    else:
        fields.update(reason=record.reason)
    return json.dumps(_plain({**fields, "time": wall_time}), allow_nan=False).encode() + b"\n"


def read_findings(log_dir: str | os.PathLike[str]) -> list[Finding]:
    """The findings that stand in a run's folder or URL, in the order of their reports.

    >>> read_findings("runs/without-findings")
    []
    """
    return standing(open_folder(log_dir).read(NAME))


def standing(data: bytes) -> list[Finding]:
    found: dict[tuple[str, str], Finding] = {}
    for number, text in enumerate(data.splitlines(), 1):
        try:
            fields = json.loads(text)
        except ValueError:
            continue  # Torn by a kill. A later run starts a new line, so it need not be the last.
        version = fields.get("version") if isinstance(fields, dict) else None
        if version != VERSION:
            raise ValueError(
                f"line {number} of {NAME} has format version {version!r}, "
                f"and this trainvitals reads version {VERSION}"
            )
        try:
            key = fields["kind"], fields["subject"]
            found.pop(key, None)
            if fields["status"] == "reported":
                details = fields["details"]
                found[key] = Finding(key[0], fields["step"], key[1], fields["message"], details)
        except KeyError as error:
            raise ValueError(f"line {number} of {NAME} lacks the field {error}") from None
    return list(found.values())


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that ``float`` reads back."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_plain(item) for item in value]
    if hasattr(value, "__array__"):
        try:
            array = to_array(value)
        except TypeError:
            return str(value)
        return _plain((array.astype(float) if array.dtype.kind in "fV" else array).tolist())
    return str(value)

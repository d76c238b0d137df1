"""The report as strict JSON, of the same shape for one run and for many."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from .summary import Summary

_VERSION = 1


def render(folder: str, summaries: Sequence[Summary]) -> str:
    runs = [asdict(summary) for summary in summaries]
    findings = [{"run": run["name"], **finding} for run in runs for finding in run["findings"]]
    report = {"version": _VERSION, "folder": folder, "findings": findings, "runs": runs}
    # JSON has no NaN or infinity. As in findings.jsonl, they become strings that float() reads.
    strict = json.loads(json.dumps(report), parse_constant=lambda name: str(float(name)))
    return json.dumps(strict, indent=2)

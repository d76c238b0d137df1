"""A run's findings and curves, read from its folders."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from trainvitals.callbacks import Finding, tags
from trainvitals.callbacks.events.findings_file import read_findings
from trainvitals.callbacks.events.names import is_ours
from trainvitals.callbacks.events.reader import ScalarReader

from .curve import Curve
from .folders import Part, RunFolder
from .wording import counted, few

#: Groups of tags that have a curve for each layer. There may be thousands, so each keeps less.
LAYER_GROUPS = ("gradient_norm/", "update_ratio/", "activation_stats/", "nonfinite/")
_MOST_POINTS, _MOST_LAYER_POINTS = 8192, 1024

#: A tag, and the rank whose subfolder it is in.
Key = tuple[str, int | None]


@dataclass
class Run:
    """What a run's logs hold.

    Attributes:
        curves: In the order in which their tags were first written, which is that of the layers.
        resumed_at: The first step of each resume.
        notes: What was left out or may mislead.
        errors: What could not be read at all.
    """

    name: str
    findings: list[Finding] = field(default_factory=list)
    curves: dict[Key, Curve] = field(default_factory=dict)
    ranks: list[int] = field(default_factory=list)
    resumed_at: list[int] = field(default_factory=list)
    wall_time: float = 0.0
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def read_run(folder: RunFolder, advance: Callable[[int], None]) -> Run:
    """``advance`` is told of each further number of bytes that have been read."""
    run = Run(folder.name)
    for part in folder.parts:
        _read_findings(run, part)
        curves: dict[str, Curve] = {}
        for path, size in part.event_files.items():
            try:
                _read_events(run, curves, path, size, advance)
            except OSError as error:
                run.errors.append(f"cannot read {path.name}: {error.strerror or error}")
        run.curves |= {(tag, part.rank): curve for tag, curve in curves.items() if curve}
        run.ranks += [] if part.rank is None else [part.rank]
    run.findings.sort(key=lambda finding: finding.step)

    if overlapping := [tag for (tag, _), curve in run.curves.items() if curve.went_back]:
        run.notes.append(
            f"The steps of {few(overlapping)} go back, as when two runs share a folder. "
            "The later values are shown in place of the earlier."
        )
    files = [path.name for part in folder.parts for path in part.event_files]
    # Through summary_writer=, our records are in another writer's file.
    has_our_tags = (tags.STEPS_PER_SECOND, None) in run.curves
    if files and not (any(map(is_ours, files)) or has_our_tags or run.findings):
        run.notes.append(
            "These logs come from another writer. Findings are made during training, "
            "by trainvitals's callbacks."
        )
    return run


def _read_findings(run: Run, part: Part) -> None:
    try:
        for finding in read_findings(part.path):
            texts = finding.kind, finding.subject, finding.message
            if not (isinstance(finding.step, int) and all(isinstance(t, str) for t in texts)):
                raise ValueError(f"a finding has a field of the wrong type: {finding!r}")
            run.findings.append(finding)
    except (OSError, TypeError, ValueError) as error:
        whose = "the findings" if part.rank is None else f"the findings of rank {part.rank}"
        run.errors.append(f"cannot read {whose}: {error}")


def _read_events(
    run: Run, curves: dict[str, Curve], path: Path, size: int, advance: Callable[[int], None]
) -> None:
    with path.open("rb") as file:
        reader, done = ScalarReader(file, size), 0
        for batch in reader:
            if batch.purge_from is not None:
                for each in curves.values():
                    each.purge(batch.purge_from)
                if any(curves.values()) and batch.purge_from not in run.resumed_at:
                    run.resumed_at.append(batch.purge_from)
            for tag, step, value in batch.points:
                if (curve := curves.get(tag)) is None:
                    limit = _MOST_LAYER_POINTS if tag.startswith(LAYER_GROUPS) else _MOST_POINTS
                    curve = curves[tag] = Curve(limit)
                curve.add(step, value)
            run.wall_time = max(run.wall_time, batch.wall_time)
            advance(reader.bytes_read - done)
            done = reader.bytes_read
    advance(size - done)

    if reader.is_torn:
        run.notes.append(
            f"The last record of {path.name} is incomplete and was left out, "
            "which is usual while a run is live or after a kill."
        )
    if reader.damaged_records:
        run.notes.append(
            f"Skipped {counted(reader.damaged_records, 'damaged record')} in {path.name}."
        )
    if reader.lost_from is not None:
        run.notes.append(
            f"{path.name} is damaged at byte {reader.lost_from:,} of {size:,}, "
            "and the rest of it cannot be read."
        )

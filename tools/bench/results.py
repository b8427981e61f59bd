"""What a run measures, as it is written to the output file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2
PACKAGE = "package"
"""The name of the contender that is Moonkiln's Python package."""


def speed_of(figure: float, unit: str) -> float:
    """More is better, whatever the unit."""
    return 1 / figure if unit == "us" else figure


@dataclass
class Entry:
    """One contender on one case: a figure in the row's unit, or the reason for having none."""

    is_peer: bool
    figure: float | None = None
    microseconds: float | None = None
    spread: float | None = None
    """The slowest round over the fastest, less 1."""
    kernel: str | None = None
    skipped: str | None = None
    failed: str | None = None


@dataclass
class Row:
    operation: str
    case: str
    title: str = ""
    unit: str = ""
    mode: str | None = None
    entries: dict[str, Entry] = field(default_factory=dict)
    estimates: dict[str, float] = field(default_factory=dict)
    """The figures of peers that did not run."""
    failed: str | None = None

    def figures(self, of_peers: bool) -> dict[str, float]:
        return {name: each.figure for name, each in self.entries.items() if each.figure and each.is_peer == of_peers}

    def has_failure(self) -> bool:
        return bool(self.failed) or any(entry.failed and not entry.is_peer for entry in self.entries.values())

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Row:
        return cls(**row | {"entries": {name: Entry(**entry) for name, entry in row["entries"].items()}})


def save(path: Path, machine: dict[str, str], **contents: Any) -> None:
    run = {"version": FORMAT_VERSION, "date": date.today().isoformat(), "machine": machine} | contents
    path.write_text(json.dumps(run, indent=1) + "\n")


def load(path: Path) -> dict[str, Any]:
    try:
        run = json.loads(path.read_text())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(run, dict) or run.get("version") != FORMAT_VERSION:
        raise ValueError(f"{path} is not a file of results from this version of bench")
    return run

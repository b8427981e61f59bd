"""What a run measures, as it is stored in the output file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

FORMAT_VERSION = 1


@dataclass
class Entry:
    """One contender on one case: a time, or the reason for having none."""

    is_peer: bool
    microseconds: float | None = None
    rate: float | None = None
    spread: float | None = None
    """The slowest round over the fastest, less 1."""
    kernel: str | None = None
    estimated: bool = False
    skipped: str | None = None
    failed: str | None = None


@dataclass
class Row:
    operation: str
    case: str
    unit: str = ""
    entries: dict[str, Entry] = field(default_factory=dict)
    failed: str | None = None

    def rates(self, of_peers: bool) -> dict[str, float]:
        return {name: entry.rate for name, entry in self.entries.items() if entry.rate and entry.is_peer == of_peers}

    def has_failure(self) -> bool:
        return bool(self.failed) or any(entry.failed and not entry.is_peer for entry in self.entries.values())


def load(path: Path) -> list[Row]:
    """The rows of a run whose results were checked."""
    try:
        run = json.loads(path.read_text())
        version, checked = run["version"], run["checked"]
        rows = [Row(**row | {"entries": {k: Entry(**v) for k, v in row["entries"].items()}}) for row in run["rows"]]
    except (json.JSONDecodeError, KeyError, TypeError):
        version = None
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} is not a file of results from this version of bench")
    if not checked:
        raise ValueError(f"the results in {path} were not checked")
    return rows

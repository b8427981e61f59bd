"""What a run measures, as it is stored in the output file."""

from __future__ import annotations

from dataclasses import dataclass, field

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

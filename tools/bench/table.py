"""The Markdown table that sets each case beside its best peer: made from results, and read back."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from fnmatch import fnmatch

from report import RECORDED
from results import Row

HEADER = "| operation | case | unit | Moonkiln | best peer | peer's figure | ratio |"
RIVALS = {"attention_backward_deterministic": "*-deterministic"}  # its other peers run only to scale these


@dataclass
class Comparison:
    operation: str
    case: str
    unit: str
    rate: float
    peer: str
    peer_rate: float
    ratio: float

    @property
    def is_estimate(self) -> bool:
        return self.peer.startswith("~")


def own_rate(row: Row) -> float | None:
    """That of the library with nothing forced on it."""
    if row.has_failure():
        raise ValueError(f"{row.operation} {row.case} failed, and a table must not leave that out")
    rates = row.rates(of_peers=False)
    names = [name for name in rates if ":" not in name and name != row.entries[name].kernel]
    if len(names) > 1:
        raise ValueError(f"a table is of one library, but these ran: {', '.join(names)}")
    return rates[names[0]] if names else None


def recorded_for(row: Row) -> dict[str, float]:
    return RECORDED.get(row.operation, {}).get(row.case, {})


def peer_rates(row: Row, rows: list[Row]) -> dict[str, float]:
    """Where no peer could run, the recorded ones are scaled as in the operation's other cases."""
    if rates := row.rates(of_peers=True):
        return rates
    scales = [
        rate / recorded_for(other)[name[1:]]
        for other in rows
        for name, rate in other.rates(of_peers=True).items()
        if other.operation == row.operation and other.entries[name].estimated and name[1:] in recorded_for(other)
    ]
    if not scales:
        return {}
    return {f"~{name}": rate * statistics.geometric_mean(scales) for name, rate in recorded_for(row).items()}


def compare(rows: list[Row]) -> list[Comparison]:
    """Cases that have no peer are left out."""
    comparisons = []
    for row in rows:
        rate, peers = own_rate(row), peer_rates(row, rows)
        rivals = [name for name in peers if fnmatch(name, RIVALS.get(row.operation, "*"))]
        if rate and rivals:
            best = max(rivals, key=peers.__getitem__)
            comparisons.append(
                Comparison(row.operation, row.case, row.unit, rate, best, peers[best], rate / peers[best])
            )
    return comparisons


def to_markdown(comparisons: list[Comparison]) -> str:
    lines = (
        f"| {c.operation} | {c.case} | {c.unit} | {c.rate:.0f} | {c.peer} | {c.peer_rate:.0f} | {c.ratio:.3f} |"
        for c in comparisons
    )
    return "\n".join([HEADER, "|---" * 7 + "|", *lines]) + "\n"


def from_line(line: str) -> Comparison:
    try:
        operation, case, unit, rate, peer, peer_rate, ratio = (cell.strip() for cell in line.strip("| ").split("|"))
        c = Comparison(operation, case, unit, float(rate), peer, float(peer_rate), float(ratio))
    except ValueError:
        raise ValueError(f"this row does not fit the table's columns: {line}") from None
    rounding = 0.005 + c.ratio / max(min(c.rate, c.peer_rate), 1)
    if not (c.peer_rate > 0 and c.ratio > 0 and abs(c.rate / c.peer_rate - c.ratio) <= rounding):
        raise ValueError(f"this row's ratio is not that of its figures: {line}")
    return c


def from_markdown(table: str) -> list[Comparison]:
    return [from_line(line) for line in table.splitlines()[2:]]

"""Prints rates, ratios to the peers, and their geometric means."""

from __future__ import annotations

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from results import Entry, Row

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
ANCHORS = ("cudnn", "fa2", "torch")


def add_estimates(row: Row) -> None:
    """For a peer that cannot run here, scales its recorded rate by how one that did run compares with its own."""
    recorded = RECORDED.get(row.operation, {}).get(row.case, {})
    measured = row.rates(of_peers=True)
    anchor = next((name for name in ANCHORS if name in measured and name in recorded), None)
    if anchor is None:
        return
    for name, rate in recorded.items():
        if name not in row.entries:
            row.entries[f"~{name}"] = Entry(True, rate=rate * measured[anchor] / recorded[anchor], estimated=True)


def print_row(row: Row) -> None:
    peers = row.rates(of_peers=True)
    listed = "  ".join(f"{name} {rate:.0f}" for name, rate in peers.items())
    print(f"{row.operation} {row.case}  " + (f"FAILED: {row.failed}" if row.failed else f"[{row.unit}]  {listed}"))
    width = max(map(len, row.entries), default=0)
    for name, entry in row.entries.items():
        if entry.failed:
            print(f"  {name:{width}}  FAILED: {entry.failed}")
        elif entry.skipped and not row.rates(of_peers=False):  # among many forced kernels, skips are the rule
            print(f"  {name:{width}}  skipped: {entry.skipped}")
        elif entry.rate and not entry.is_peer:
            ratios = "  ".join(f"{entry.rate / rate:.3f} x {peer}" for peer, rate in peers.items())
            kernel = "" if name.endswith(entry.kernel or "") else f"({entry.kernel})"
            print(f"  {name:{width}} {entry.rate:6.0f} {entry.microseconds:9.1f} us  {ratios}  {kernel}".rstrip())
    print(end="", flush=True)


def ratios_by_pairing(rows: list[Row]) -> dict[tuple[str, str, str], dict[str, float]]:
    """(operation, candidate, peer) -> case -> ratio. The peer "best" is the fastest of each case."""
    ratios: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        peers = row.rates(of_peers=True)
        if len(peers) > 1:
            peers["best"] = max(peers.values())
        for candidate, rate in row.rates(of_peers=False).items():
            for peer, peer_rate in peers.items():
                ratios[row.operation, candidate, peer][row.case] = rate / peer_rate
    return ratios


def summarise(rows: list[Row]) -> list[dict[str, Any]]:
    summary: list[dict[str, Any]] = []
    for (operation, candidate, peer), ratios in sorted(ratios_by_pairing(rows).items()):
        worst = min(ratios, key=ratios.__getitem__)
        summary.append(
            {
                "operation": operation,
                "candidate": candidate,
                "peer": peer,
                "cases": len(ratios),
                "geometric_mean": statistics.geometric_mean(ratios.values()),
                "worst_case": worst,
                "worst_ratio": ratios[worst],
            }
        )
    return summary


def print_summary(rows: list[Row]) -> None:
    print("\nGeometric means (~ marks an estimate from recorded.json; best includes estimates)")
    for line in summarise(rows):
        print(
            "  {operation} {candidate}: {geometric_mean:.3f} x {peer} over {cases} cases, "
            "worst {worst_ratio:.3f} on {worst_case}".format(**line)
        )

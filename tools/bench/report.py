"""Prints a run's figures, their ratios to the peers, and the geometric means of those."""

from __future__ import annotations

import statistics
from collections import defaultdict

from results import Row, speed_of


def peer_figures(row: Row) -> dict[str, float]:
    return row.figures(of_peers=True) | {f"~{name}": figure for name, figure in row.estimates.items()}


def ratios_to_peers(row: Row, figure: float) -> dict[str, float]:
    return {peer: speed_of(figure, row.unit) / speed_of(theirs, row.unit) for peer, theirs in peer_figures(row).items()}


def print_row(row: Row) -> None:
    listed = "  ".join(f"{name} {figure:.0f}" for name, figure in peer_figures(row).items())
    print(f"{row.operation} {row.case}  " + (f"FAILED: {row.failed}" if row.failed else f"[{row.unit}]  {listed}"))
    width = max(map(len, row.entries), default=0)
    for name, entry in row.entries.items():
        if entry.failed:
            print(f"  {name:{width}}  FAILED: {entry.failed}")
        elif entry.skipped and not row.figures(of_peers=False):  # among many forced kernels, skips are the rule
            print(f"  {name:{width}}  skipped: {entry.skipped}")
        elif entry.figure and not entry.is_peer:
            ratios = "  ".join(f"{ratio:.3f} x {peer}" for peer, ratio in ratios_to_peers(row, entry.figure).items())
            kernel = "" if name.endswith(entry.kernel or "") else f"({entry.kernel})"
            print(f"  {name:{width}} {entry.figure:6.0f} {entry.microseconds:9.1f} us  {ratios}  {kernel}".rstrip())
    print(end="", flush=True)


def print_means(rows: list[Row]) -> None:
    pairings: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        for candidate, figure in row.figures(of_peers=False).items():
            if ratios := ratios_to_peers(row, figure):
                for peer, ratio in (ratios | {"best": min(ratios.values())}).items():
                    pairings[row.operation, candidate, peer][row.case] = ratio
    print("\nGeometric means (~ marks an estimate from recorded.json; best includes estimates)")
    for (operation, candidate, peer), ratios in sorted(pairings.items()):
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        print(
            f"  {operation} {candidate}: {mean:.3f} x {peer} over {len(ratios)} cases, "
            f"worst {ratios[worst]:.3f} on {worst}"
        )

"""The peers' figures from earlier runs, and estimates from them for the peers that cannot run here."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from results import speed_of

RECORDINGS: list[dict[str, Any]] = json.loads(Path(__file__).with_name("recorded.json").read_text())["recordings"]
ANCHORS = ("cudnn", "flex", "torch")


def cases() -> Iterator[tuple[str, str, str, dict[str, float]]]:
    """Of the newest recording: the operation, the case, its unit and each peer's figure."""
    for operation, table in RECORDINGS[0]["operations"].items():
        for case, row in table.items():
            yield operation, case, row["unit"], row["peers"]


def estimates(
    operation: str, case: str, unit: str, measured: dict[str, float], yardstick: Callable[[str], float]
) -> dict[str, float]:
    """A recorded speed, times how much faster than its own record an anchor ran here, or else a yardstick."""
    found: dict[str, float] = {}
    for recording in RECORDINGS:
        row = recording["operations"].get(operation, {}).get(case)
        if not row or row["unit"] != unit or row["peers"].keys() <= measured.keys():
            continue
        recorded, gauge = row["peers"], "cublas" if unit == "TFLOP/s" else "read"
        if anchor := next((name for name in ANCHORS if name in measured and name in recorded), None):
            speedup = speed_of(measured[anchor], unit) / speed_of(recorded[anchor], unit)
        elif gauge in recording["yardsticks"]:
            speedup = yardstick(gauge) / recording["yardsticks"][gauge]
        else:
            continue
        for name in recorded.keys() - measured.keys() - found.keys():
            found[name] = recorded[name] / speedup if unit == "us" else recorded[name] * speedup
    return dict(sorted(found.items()))

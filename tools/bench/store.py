"""docs/results.json: the latest figures of each case, and the run that each came from."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from results import PACKAGE, Row, speed_of

STORE_VERSION = 1
Errors = dict[str, float]
"""The relative RMS error of each result, such as out and dq."""


@dataclass
class Source:
    """A run. `workloads` names its file of cases, or is "accuracy"."""

    label: str
    workloads: str
    through: str
    rounds: int | None
    machine: dict[str, str]


@dataclass
class Ratio:
    """Moonkiln's speed over one peer's."""

    case: str
    peer: str
    peer_figure: float
    value: float
    is_estimate: bool


@dataclass
class Speed:
    operation: str
    case: str
    run: str
    unit: str
    mode: str | None
    moonkiln: float
    measured: dict[str, float]
    estimated: dict[str, float]

    def ratio(self, with_estimates: bool = True) -> Ratio | None:
        """To the fastest peer, if there is any."""
        peers = self.measured | (self.estimated if with_estimates else {})
        if not peers:
            return None
        best = max(peers, key=lambda peer: speed_of(peers[peer], self.unit))
        value = speed_of(self.moonkiln, self.unit) / speed_of(peers[best], self.unit)
        return Ratio(self.case, best, peers[best], value, is_estimate=best in self.estimated)


@dataclass
class Accuracy:
    operation: str
    case: str
    run: str
    moonkiln: dict[str, Errors]
    """By family, where "best" is dispatch's own choice."""
    peers: dict[str, Errors]


def rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{figure:.5g}") for name, figure in figures.items()}


def build_that_counts(names: set[str]) -> str:
    """The Python package if it ran, and else the one library. A contender with something forced is `build:that`."""
    builds = {name.partition(":")[0] for name in names}
    if PACKAGE not in builds and len(builds) != 1:
        raise ValueError(f"results are of one build, but these ran: {', '.join(sorted(builds)) or 'none'}")
    return PACKAGE if PACKAGE in builds else builds.pop()


@dataclass
class Store:
    runs: dict[str, Source] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    """Of the operations, in the order of the tables."""
    speed: dict[tuple[str, str], Speed] = field(default_factory=dict)
    accuracy: dict[tuple[str, str], Accuracy] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Store:
        stored = json.loads(path.read_text())
        if stored.get("version") != STORE_VERSION:
            raise ValueError(f"{path} is not of version {STORE_VERSION}")
        return cls(
            {name: Source(**source) for name, source in stored["runs"].items()},
            stored["titles"],
            {(row["operation"], row["case"]): Speed(**row) for row in stored["speed"]},
            {(row["operation"], row["case"]): Accuracy(**row) for row in stored["accuracy"]},
        )

    def to_json(self) -> str:
        """With a line for each case, so that a diff shows what a run changed."""

        def listed(rows: dict[Any, Any]) -> str:
            return "[" + ",".join("\n " + json.dumps(asdict(row)) for row in rows.values()) + "\n]"

        parts = {
            "version": str(STORE_VERSION),
            "runs": json.dumps({name: asdict(source) for name, source in self.runs.items()}, indent=1),
            "titles": json.dumps(self.titles, indent=1),
            "speed": listed(self.speed),
            "accuracy": listed(self.accuracy),
        }
        return "{\n" + ",\n".join(f'"{key}": {text}' for key, text in parts.items()) + "\n}\n"

    def by_operation(self, headline: bool) -> dict[str, list[Speed]]:
        """The cases of workloads.json, which make the means, or those of all other files."""
        rows = [row for row in self.speed.values() if (self.runs[row.run].workloads == "workloads") == headline]
        groups = {title: [row for row in rows if row.operation == name] for name, title in self.titles.items()}
        return {title: group for title, group in groups.items() if group}

    def add(self, run: dict[str, Any], label: str | None) -> list[str]:
        """Replaces the cases that a run holds, and no others. Gives those in which Moonkiln has no figure."""
        add_rows = self.add_accuracy if "accuracy" in run else self.add_speed
        unserved = add_rows(run, label or f"run of {run['date']}")
        in_use = {row.run for row in self.speed.values()} | {row.run for row in self.accuracy.values()}
        self.runs = {name: source for name, source in self.runs.items() if name in in_use}
        return unserved

    def name_run(self, run: dict[str, Any], label: str, build: str) -> str:
        through = "the Python package" if build == PACKAGE else "the C library"
        source = Source(label, run.get("workloads", "accuracy"), through, run.get("rounds"), run["machine"])
        known = (name for name in self.runs if self.runs[name] == source)
        name = next(known, str(max(map(int, self.runs), default=0) + 1))
        self.runs[name] = source
        return name

    def add_speed(self, run: dict[str, Any], label: str) -> list[str]:
        if not run["checked"]:
            raise ValueError("its results were not checked")
        rows = [Row.from_json(row) for row in run["speed"]]
        if failed := [f"{row.operation}/{row.case}" for row in rows if row.has_failure()]:
            raise ValueError(f"these failed, and only --leave-out may pass over them: {', '.join(failed)}")
        build = build_that_counts({name for row in rows for name in row.figures(of_peers=False)})
        name, unserved = self.name_run(run, label, build), []
        for row in rows:
            if figure := rounded(row.figures(of_peers=False)).get(build):
                peers = rounded(row.figures(of_peers=True)), rounded(row.estimates)
                self.titles[row.operation] = row.title
                self.speed[row.operation, row.case] = Speed(
                    row.operation, row.case, name, row.unit, row.mode, figure, *peers
                )
            else:
                unserved.append(f"{row.operation}/{row.case}")
        return unserved

    def add_accuracy(self, run: dict[str, Any], label: str) -> list[str]:
        build = build_that_counts({name for row in run["accuracy"] for name in row["moonkiln"]})
        name, unserved = self.name_run(run, label, build), []
        for row in run["accuracy"]:
            contenders = ((*contender.partition(":"), errors) for contender, errors in row["moonkiln"].items())
            ours = {forced or "best": rounded(errors) for of, _, forced, errors in contenders if of == build}
            peers = {peer: rounded(errors) for peer, errors in row["peers"].items()}
            if ours and peers:
                self.accuracy[row["operation"], row["case"]] = Accuracy(
                    row["operation"], row["case"], name, ours, peers
                )
            else:
                unserved.append(f"{row['operation']}/{row['case']}")
        return unserved

"""The Markdown that is written from the stored results. A page asks for each block by its name in BLOCKS."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import recorded
from store import Accuracy, Ratio, Speed, Store

BEHIND = 0.95
"""A smaller gap than this is within what cards and estimates differ by."""
PEER_NAMES = {
    "cublas-loop": "cuBLAS",
    "cudnn": "cuDNN",
    "deepgemm": "DeepGEMM",
    "fa2": "FA2",
    "fa3": "FA3",
    "fa3-deterministic": "deterministic FA3",
    "fa4": "FA4",
    "fbgemm": "FBGEMM",
    "flashmla": "FlashMLA",
    "flex": "FlexAttention",
    "flex-fa4": "FlexAttention on FA4",
    "sonicmoe": "SonicMoE",
    "torch": "PyTorch",
    "torch-precise": "PyTorch",
}
RESULTS = ("out", "dq", "dk", "dv")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in (columns, *rows))
    return "\n".join([head, "|---" * len(columns) + "|", *body]) if body else "None is stored."


def ratios_of(rows: list[Speed], with_estimates: bool = True) -> list[Ratio]:
    return [ratio for row in rows if (ratio := row.ratio(with_estimates))]


def basis(ratio: Ratio) -> str:
    return "estimated" if ratio.is_estimate else "measured"


def title_with_modes(title: str, rows: list[Speed]) -> str:
    for mode, count in Counter(row.mode for row in rows if row.mode).items():
        title += f", with `{mode}`" if count == len(rows) else f", {count} with `{mode}`"
    return title


def summary(ratios: list[Ratio], cases: int) -> str:
    """Names each peer that was the fastest in some case."""
    if not ratios:
        return "no peer ran"
    values = [ratio.value for ratio in ratios]
    peers = ", ".join(PEER_NAMES.get(peer, peer) for peer, _ in Counter(each.peer for each in ratios).most_common())
    share = f"; {len(ratios)} of {cases} cases" if len(ratios) < cases else ""
    return f"**{statistics.geometric_mean(values):.2f}**, worst {min(values):.2f} ({peers}{share})"


def means(store: Store) -> str:
    lines = []
    for title, rows in store.by_operation(headline=True).items():
        if rows := [row for row in rows if row.ratio()]:
            measured = summary(ratios_of(rows, with_estimates=False), len(rows))
            estimated = summary(ratios_of(rows), len(rows)) if any(row.estimated for row in rows) else "none"
            lines.append((title_with_modes(title, rows), len(rows), measured, estimated))
    return table(("Operation", "Cases", "Measured", "Estimated"), lines)


def behind(store: Store) -> str:
    lines = []
    for title, rows in store.by_operation(headline=True).items():
        ratios = ratios_of(rows)
        if slower := [ratio for ratio in ratios if ratio.value < BEHIND]:
            worst = min(slower, key=lambda ratio: ratio.value)
            peer = PEER_NAMES.get(worst.peer, worst.peer)
            lines.append(
                f"- {title}: {len(slower)} of {len(ratios)} cases, "
                f"down to {worst.value:.2f} x {peer} on `{worst.case}` ({basis(worst)})."
            )
    return "\n".join(lines) or "- In no case."


def case_line(row: Speed) -> list[str]:
    case = f"{row.case}, with `{row.mode}`" if row.mode else row.case
    peers = [f"{name} {figure:.0f}" for name, figure in row.measured.items()]
    peers += [f"*{name} {figure:.0f}*" for name, figure in row.estimated.items()]
    ratio = row.ratio()
    verdict = [f"{ratio.value:.2f}", basis(ratio)] if ratio else ["", ""]
    return [case, row.unit, f"{row.moonkiln:.0f}", ", ".join(peers), *verdict, row.run]


def cases(store: Store, headline: bool) -> str:
    columns = ("Case", "Unit", "Moonkiln", "Peers", "Ratio", "Basis", "Run")
    groups = store.by_operation(headline).items()
    return "\n\n".join(f"### {title}\n\n{table(columns, map(case_line, rows))}" for title, rows in groups)


def unserved(store: Store) -> str:
    """The recorded cases that have no stored figure for Moonkiln."""
    missing = defaultdict(list)
    for operation, case, _, peers in recorded.cases():
        if (operation, case) not in store.speed:
            missing[operation].append((case, peers))
    lines = (
        (operation, ", ".join(case for case, _ in rows), ", ".join(sorted({p for _, peers in rows for p in peers})))
        for operation, rows in missing.items()
    )
    return table(("Operation", "Cases", "Recorded peers"), lines)


def accuracy_line(row: Accuracy, family: str) -> list[str]:
    errors = row.moonkiln[family]
    least = {result: min(peer[result] for peer in row.peers.values()) for result in errors}
    cells = (f"{errors[r]:.2e} ({errors[r] / least[r]:.2f} x)" if r in errors else "" for r in RESULTS)
    return [f"{row.operation} {row.case}", family, *cells, ", ".join(row.peers), row.run]


def accuracy(store: Store) -> str:
    lines = (accuracy_line(row, family) for row in store.accuracy.values() for family in row.moonkiln)
    return table(("Case", "Family", *RESULTS, "Peers", "Run"), lines)


def runs(store: Store) -> str:
    machine = "{gpu}, CUDA {cuda}, PyTorch {torch}, cuDNN {cudnn}"
    lines = (
        (name, run.label, run.workloads, run.through, run.rounds or "", machine.format(**run.machine))
        for name, run in store.runs.items()
    )
    return table(("Run", "What", "Cases", "Through", "Rounds", "On"), lines)


BLOCKS: dict[str, Callable[[Store], str]] = {
    "means": means,
    "behind": behind,
    "cases": partial(cases, headline=True),
    "other-cases": partial(cases, headline=False),
    "unserved": unserved,
    "accuracy": accuracy,
    "runs": runs,
}

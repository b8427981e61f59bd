"""Writes the tables in README.md and docs/performance.md, and draws docs/speed.svg, from docs/results.json."""

from __future__ import annotations

import argparse
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

import chart
import results
import tables
from store import Store

STORE, CHART, PAGES = "docs/results.json", "docs/speed.svg", ("README.md", "docs/performance.md")
OPENING, CLOSING = "<!-- tools/chart: {} -->", "<!-- end -->"
BLOCK = re.compile(OPENING.format(r"(\S+)") + r"(?:(?!<!--).)*" + f"({CLOSING})?", re.DOTALL)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/chart", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="files from bench or accuracy, to replace their cases first")
    parser.add_argument("--label", help="what the table of runs calls them, such as a commit (default: their date)")
    parser.add_argument(
        "--leave-out", action="append", default=[], metavar="OP/CASE", help="ignore these cases; * and ? may be used"
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if anything would change")
    parser.add_argument("--root", type=Path, default=Path(__file__).resolve().parents[2], help="another checkout")
    return parser.parse_args()


def add_run(store: Store, path: Path, label: str | None, left_out: list[str]) -> None:
    def is_wanted(row: dict[str, str]) -> bool:
        return not any(fnmatch(f"{row['operation']}/{row['case']}", pattern) for pattern in left_out)

    run = results.load(path)
    kind = "accuracy" if "accuracy" in run else "speed"
    try:
        unserved = store.add(run | {kind: list(filter(is_wanted, run[kind]))}, label)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if unserved:
        print(f"chart: {path} has no figure for these, which stay as they were: {', '.join(unserved)}", file=sys.stderr)


def with_fresh_blocks(page: Path, store: Store) -> str:
    def fresh(block: re.Match[str]) -> str:
        name, closing = block.groups()
        if name not in tables.BLOCKS:
            raise ValueError(f"{page} asks for '{name}'; the blocks are {', '.join(tables.BLOCKS)}")
        if not closing:
            raise ValueError(f"{page} has no {CLOSING} after the block '{name}'")
        return f"{OPENING.format(name)}\n\n{tables.BLOCKS[name](store)}\n\n{CLOSING}"

    return BLOCK.sub(fresh, page.read_text())


def fresh_files(arguments: argparse.Namespace) -> dict[Path, str]:
    root = arguments.root
    store = Store.load(root / STORE)
    for path in arguments.runs:
        add_run(store, path, arguments.label, arguments.leave_out)
    panels = {
        tables.title_with_modes(title, rows).replace("`", ""): ratios
        for title, rows in store.by_operation(headline=True).items()
        if (ratios := tables.ratios_of(rows))
    }
    pages = {root / page: with_fresh_blocks(root / page, store) for page in PAGES}
    return {root / STORE: store.to_json(), root / CHART: chart.draw(panels)} | pages


def main() -> int:
    arguments = parse_arguments()
    try:
        for path, text in fresh_files(arguments).items():
            if path.exists() and path.read_text() == text:
                continue
            if arguments.check:
                print(f"chart: {path} is not fresh; run tools/chart", file=sys.stderr)
                return 1
            path.write_text(text)
    except (OSError, ValueError) as error:
        print(f"chart: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Draws docs/speed.svg from the table under "Against the peers" in docs/performance.md."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

import chart
import results
import table

HEADING = "## Against the peers"
SECTION = re.compile(rf"^{HEADING}\n(?:(?!## ).*\n)*?(?P<table>{re.escape(table.HEADER)}\n(?:\|.*\n)+)", re.MULTILINE)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/chart", description=__doc__)
    parser.add_argument(
        "results", nargs="*", type=Path, help="JSON files from bench that replace the table; a case's last run counts"
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if anything would change")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "docs", help="another docs folder")
    return parser.parse_args()


def fresh_files(docs: Path, runs: list[Path]) -> dict[Path, str]:
    page = docs / "performance.md"
    text = page.read_text()
    if not (section := SECTION.search(text)):
        raise ValueError(f"{page} has no '{HEADING}' with a table that starts: {table.HEADER}")
    markdown = section["table"]
    if runs:
        latest = {(row.operation, row.case): row for run in runs for row in results.load(run)}
        markdown = table.to_markdown(table.compare(list(latest.values())))
    if not (comparisons := table.from_markdown(markdown)):
        raise ValueError("no case has a peer")
    return {
        page: text[: section.start("table")] + markdown + text[section.end("table") :],
        docs / "speed.svg": chart.draw(comparisons),
    }


def main() -> int:
    arguments = parse_arguments()
    try:
        for path, text in fresh_files(arguments.docs, arguments.results).items():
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

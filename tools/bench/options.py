"""The options that `bench` and `accuracy` share: which cases to run, and on which builds of Moonkiln."""

from __future__ import annotations

import argparse
from fnmatch import fnmatch
from pathlib import Path

from library import BEST, Candidate, Library
from package import Package

KIT = Path(__file__).resolve().parents[1]
RECORD = "moonkiln.json"


def comma_list(text: str) -> list[str]:
    return text.split(",")


def matches(name: str, patterns: list[str]) -> bool:
    return not patterns or any(fnmatch(name, pattern) for pattern in patterns)


def make_parser(program: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program, description=description, epilog="A LIST is separated by commas; names in it may use * and ?."
    )
    for flag, meaning in {
        "--op": "operations to run (default: all)",
        "--case": "cases to run (default: all)",
        "--peer": "peers to run (default: all), or 'none'",
        "--library": "builds of a bundle to compare (default: the kit's libmoonkiln.so, or libtcgen05.so)",
        "--family": f"instruction families to force in turn; '{BEST}' leaves the choice to dispatch",
        "--kernel": "kernels to force in turn, each on the cases that it fits",
    }.items():
        parser.add_argument(flag, type=comma_list, action="extend", default=[], metavar="LIST", help=meaning)
    parser.add_argument("--package", action="store_true", help="call moonkiln.torch, alone or beside --library")
    parser.add_argument(
        "--record", type=Path, help="the libraries' moonkiln.json (default: beside each, or Moonkiln's)"
    )
    return parser


def library_candidates(arguments: argparse.Namespace) -> list[Candidate]:
    wants_tcgen05 = any("tcgen05" in name for name in arguments.family + arguments.kernel)
    in_kit = KIT / ("libtcgen05.so" if wants_tcgen05 else "libmoonkiln.so")
    paths = [Path(path) for path in arguments.library] or [in_kit]
    stems_differ = len({path.stem for path in paths}) == len(paths)
    candidates = []
    for path in paths:
        name = path.stem.removeprefix("lib") if stems_differ else str(path)
        records = (path.with_name(RECORD), KIT / RECORD, KIT.parent / "generated" / RECORD)
        library = Library(path, arguments.record or next(filter(Path.exists, records), records[0]))
        for family in arguments.family or ([] if arguments.kernel else [BEST]):
            candidates.append(Candidate(name if family == BEST else f"{name}:{family}", library, family=family))
        for kernel in library.kernels:
            if arguments.kernel and matches(kernel, arguments.kernel):
                candidates.append(Candidate(f"{name}:{kernel}", library, kernel=kernel))
    if not candidates:
        raise ValueError("no kernel matches --kernel")
    return candidates


def select_candidates(arguments: argparse.Namespace) -> list[Candidate | Package]:
    package = [Package()] if arguments.package else []
    if package and not arguments.library:
        if arguments.family or arguments.kernel:
            raise ValueError("--family and --kernel act on a library; beside --package, name one with --library")
        return [*package]
    return [*package, *library_candidates(arguments)]

"""Turns bundles into shared libraries, for a GPU or for the emulator."""

from __future__ import annotations

import ctypes
import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from moonkiln._cache import cached, digest

NATIVE = Path(__file__).with_name("native")
GENERATOR = NATIVE / "moonkiln"
EMULATOR = NATIVE / "emulator"
CC, CXX = os.getenv("CC", "cc"), os.getenv("CXX", "c++")
EMULATED = ("-fPIC", "-DMOONKILN_EMULATOR", "-DMOONKILN_SEPARATE_KERNELS", f"-I{EMULATOR}")
EMULATED_CXX = (CXX, "-xc++", "-std=c++17", "-O1", "-fno-strict-aliasing", "-fno-exceptions", *EMULATED)

Command = Sequence[str | Path]


class BuildError(RuntimeError):
    """A tool is missing, or failed."""


def run(command: Command) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise BuildError(done.stderr.strip() or f"{command[0]} ended with status {done.returncode}")


def link_c(library: Path, *arguments: str | Path) -> None:
    run([CC, "-O2", "-shared", "-fPIC", "-s", *arguments, "-ldl", "-lm", "-o", library])


def link_in_parallel(library: Path, units: list[Command], *flags: str | Path) -> None:
    objects = [library.with_name(f"{index}.o") for index in range(len(units))]
    with ThreadPoolExecutor(int(os.getenv("MOONKILN_JOBS") or len(os.sched_getaffinity(0)))) as pool:
        list(pool.map(run, ([*unit, "-c", "-o", path] for unit, path in zip(units, objects, strict=True))))
    run([CXX, "-shared", "-pthread", "-Wl,-Bsymbolic-functions", *objects, *flags, "-o", library])


@cache
def emulator_digest() -> str:
    return digest(sorted([*EMULATOR.rglob("*.h"), *EMULATOR.rglob("*.cpp")]))


@cache
def load_emulator() -> Path:
    """Once it is loaded, the emulated libraries find it by its name."""

    def build(library: Path) -> None:
        units: list[Command] = [[*EMULATED_CXX, source] for source in sorted(EMULATOR.rglob("*.cpp"))]
        link_in_parallel(library, units, "-Wl,-soname,libmoonkiln_emulator.so")

    library = cached("emulator", [emulator_digest()], build)
    ctypes.CDLL(str(library)).emulator_share_host_memory()
    return library


def compile_bundle(bundle: Path, emulated: bool, library: Path) -> None:
    if not emulated:
        return link_c(library, "-DMOONKILN_IMPLEMENTATION", "-xc", bundle / "moonkiln.h")
    kernels = [path for path in sorted(bundle.glob("kernels/*.cuh")) if path.name != "ptx.cuh"]
    units: list[Command] = [[*EMULATED_CXX, kernel] for kernel in kernels]
    units.append([CC, *EMULATED, f"-I{bundle}", NATIVE / "emulated_host.c"])
    link_in_parallel(library, units, load_emulator(), "-ldl")


def library_of_bundle(bundle: Path, emulated: bool) -> Path:
    inputs = [digest([bundle / "moonkiln.h", *sorted(bundle.glob("kernels/*"))]), emulator_digest() if emulated else ""]
    return cached("bundle", inputs, lambda library: compile_bundle(bundle, emulated, library))


def manifest_of(entry: str, *sections: str) -> Path:
    """A manifest that holds this one entry, as mk_plan's `missing` gave it, and the sections that it needs."""
    text = "return { " + ", ".join([*sections, f"kernels = {{ {entry} }}"]) + " }\n"
    return cached("manifest", [text], lambda path: path.write_bytes(text.encode()), suffix=".lua")


def check_manifest(manifest: Path) -> None:
    """Tells a fault in what the user defined from a tool that is missing."""
    try:
        run([GENERATOR, "list", manifest])
    except BuildError as error:
        raise ValueError(str(error).rpartition(": error: ")[2]) from None


def library_of_manifest(operation: str, manifest: Path, emulated: bool) -> Path:
    def build(library: Path) -> None:
        bundle = library.with_name("bundle")
        run([GENERATOR, "generate", manifest, *([] if emulated else ["--embed"]), "-o", bundle])
        compile_bundle(bundle, emulated, library)

    return cached(operation, [GENERATOR, manifest, emulator_digest() if emulated else ""], build)

"""Finds the library that serves a call: a loaded bundle, else the wheel's own kernels, else one made on demand."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from moonkiln import _build
from moonkiln._descriptor import Descriptor
from moonkiln._library import NOT_IN_BUNDLE, Library, sized

EMULATOR = -1  # in place of a GPU's ordinal
NOT_EMULATING = "Moonkiln runs on NVIDIA GPUs. To run its kernels on the CPU, slowly, set MOONKILN_EMULATE=sm_90a"
HOW_TO_ADD = """{refusal}
It could not be built here ({cause}). Where there is nvcc, run
    moonkiln generate {flags} --embed -o DIR
and then, here, call moonkiln.load_bundle(DIR)."""

loaded: dict[bool, list[Library]] = {False: [], True: []}  # by whether they are emulated; the latest first
on_load: list[Callable[[], None]] = []  # each drops the calls that a framework has prepared


def load_bundle(folder: str | os.PathLike[str]) -> None:
    """Tries the kernels of this bundle before all others. It comes from `moonkiln generate --embed` or, for the
    emulator, from the same without --embed. The first load compiles its host code with a C compiler."""
    bundle = Path(folder).absolute()
    text = (bundle / "moonkiln.h").read_text()
    guard = re.search(r"^#define MOONKILN_(\w*)INCLUDED$", text, flags=re.MULTILINE)
    if not guard:
        raise ValueError(f"{bundle / 'moonkiln.h'} is not the header of a bundle")
    emulated = '#include "kernels/params.h"' in text
    if emulated and not os.getenv("MOONKILN_EMULATE"):
        raise ValueError(f"{bundle} is in source form; run: moonkiln generate {bundle}/manifest.lua --embed -o DIR")
    if emulated:
        _build.load_emulator()
    loaded[emulated].insert(0, Library(_build.library_of_bundle(bundle, emulated), prefix=guard[1]))
    for forget in on_load:
        forget()


@cache
def planner() -> Library:
    """It has no kernels."""
    return Library(_build.NATIVE / "planner.so")


@cache
def shipped() -> list[Library]:
    return [Library(path) for path in _build.NATIVE.glob("kernels.so")]


@cache
def on_demand(flags: tuple[str, ...], emulated: bool) -> Library:
    if emulated:
        _build.load_emulator()
    return Library(_build.library_of_entry(flags, emulated))


def planning_device(ordinal: int) -> Any:
    if ordinal != EMULATOR:
        return planner().device(ordinal)
    arch = os.getenv("MOONKILN_EMULATE", "")
    if not (number := re.fullmatch(r"sm_(\d{2,3})a?", arch)):
        raise ValueError(f"MOONKILN_EMULATE is '{arch}'; it must name a GPU, such as sm_80 or sm_90a")
    return planner()["mk_device_init"](int(number[1]))


def try_plan(library: Library, device: Any, descriptor: Descriptor) -> Any:
    """None if the library only lacks a kernel."""
    name, plan = f"mk_{descriptor.function}_plan", sized("mk_plan")
    status = (
        library[name](ctypes.byref(device), descriptor.root, ctypes.byref(plan)) if name in library else NOT_IN_BUNDLE
    )
    if status and status != NOT_IN_BUNDLE:
        raise library.error(status)
    return None if status else plan


def build_for(descriptor: Descriptor, device: Any, emulated: bool) -> Library:
    """The library depends on the call alone, not on what was built before, so that results do too."""
    try_plan(planner(), device, descriptor)
    refusal = planner()["mk_last_error"]().decode()
    entry = re.findall(r'(\w+) = "?([\w.]+)', refusal.partition("add to the manifest:")[2])
    if not entry:
        raise ValueError(refusal)
    flags = tuple(word for key, value in entry for word in ("--" + key.replace("_", "-"), value))
    try:
        return on_demand(flags, emulated)
    except _build.BuildError as error:
        if emulated:
            raise
        raise ValueError(HOW_TO_ADD.format(refusal=refusal, cause=error, flags=" ".join(flags))) from None


def serve(descriptor: Descriptor, ordinal: int) -> tuple[Library, Any]:
    """The library for this call on this GPU, and its plan."""
    emulated, device = ordinal == EMULATOR, planning_device(ordinal)
    for library in loaded[emulated] + ([] if emulated else shipped()):
        if plan := try_plan(library, library.device(max(ordinal, 0)), descriptor):
            return library, plan
    library = build_for(descriptor, device, emulated)
    if plan := try_plan(library, library.device(max(ordinal, 0)), descriptor):
        return library, plan
    raise library.error(NOT_IN_BUNDLE)

"""Finds the library that serves a call: a loaded bundle, else the wheel's own kernels, else one made on demand."""

from __future__ import annotations

import ctypes
import json
import os
import re
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from moonkiln import _build
from moonkiln._api import Api
from moonkiln._descriptor import Descriptor
from moonkiln._library import API, NOT_IN_BUNDLE, Library, loaded, sized

EMULATOR = -1  # in place of a GPU's ordinal
NOT_EMULATING = "Moonkiln runs on NVIDIA GPUs. To run its kernels on the CPU, slowly, set MOONKILN_EMULATE=sm_90a"
HOW_TO_ADD = """{refusal}
It could not be built here ({cause}). Where there is nvcc, with a copy of this one-line manifest, run
    moonkiln generate {manifest} --embed -o DIR
and then, here, call moonkiln.load_bundle(DIR)."""

# For these, a kernel's columns set its speed. Decode is bound by memory, and reads no padding.
BOUND_BY_COLUMNS = ("attention_forward", "attention_backward")
WIDEST_HEAD = 512  # past it, MLA's kernel has just one width

choices = {"exact_kernels": True}
unbuildable: set[str] = set()  # the entries of exact kernels that were tried in vain
on_load: list[Callable[[], None]] = []  # each drops the calls that a framework has prepared


def forget_prepared_calls() -> None:
    for forget in on_load:
        forget()


def record_of(bundle: Path) -> dict[str, Any]:
    """It has the bundle's prefix, form and API."""
    path = bundle / "moonkiln.json"
    try:
        record = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); generate the bundle again") from None
    return record if "api" in record else record_from_header(bundle / "moonkiln.h")


def record_from_header(header: Path) -> dict[str, Any]:
    """For a header that was copied without its record, or whose record is older than these keys."""
    text = header.read_text()
    guard = re.search(r"^#define MOONKILN_(\w*)INCLUDED$", text, flags=re.MULTILINE)
    if not guard:
        raise ValueError(f"{header} is not the header of a bundle")
    return {"prefix": guard[1], "form": "source" if '#include "kernels/params.h"' in text else "embedded", "api": []}


def load_bundle(folder: str | os.PathLike[str]) -> None:
    """Tries the kernels of this bundle before all others. It comes from `moonkiln generate --embed` or, for the
    emulator, from the same without --embed. The first load compiles its host code with a C compiler.
    Its own operations, if it has any, become known to moonkiln.torch.call and moonkiln.jax.call."""
    bundle = Path(folder).absolute()
    record = record_of(bundle)
    emulated = record["form"] == "source"
    if emulated and not os.getenv("MOONKILN_EMULATE"):
        raise ValueError(f"{bundle} is in source form; run: moonkiln generate {bundle}/manifest.lua --embed -o DIR")
    if emulated:
        _build.load_emulator()
    loaded[emulated].insert(
        0, Library(_build.library_of_bundle(bundle, emulated), record["prefix"], Api(record["api"]))
    )
    forget_prepared_calls()


@cache
def planner() -> Library:
    """It has no kernels."""
    return Library(_build.NATIVE / "planner.so")


@cache
def shipped() -> list[Library]:
    return [Library(path) for path in _build.NATIVE.glob("kernels.so")]


def at_hand(emulated: bool) -> list[Library]:
    """The libraries that need no building, in the order in which a call tries them."""
    return loaded[emulated] + ([] if emulated else shipped())


@cache
def on_demand(operation: str, entry: str, emulated: bool, *sections: str) -> Library:
    manifest = _build.manifest_of(entry, *sections)
    if emulated:
        _build.load_emulator()
    try:
        return Library(_build.library_of_manifest(operation, manifest, emulated))
    except _build.BuildError:
        _build.check_manifest(manifest)
        raise


def planning_device(ordinal: int) -> Any:
    if ordinal != EMULATOR:
        return planner().device(ordinal)
    arch = os.getenv("MOONKILN_EMULATE", "")
    if not (number := re.fullmatch(r"sm_(\d{2,3})a?", arch)):
        raise ValueError(f"MOONKILN_EMULATE is '{arch}'; it must name a GPU, such as sm_80 or sm_90a")
    return planner()["mk_device_init"](int(number[1]))


def can_plan(library: Library, descriptor: Descriptor) -> bool:
    """Two bundles may give one operation of the user's different descriptors."""
    function = descriptor.function
    return f"mk_{function}_plan" in library and isinstance(descriptor.root, library.api.descriptor_of(function))


def plan_of(library: Library, device: Any, descriptor: Descriptor) -> tuple[Any, int]:
    """The plan, and its status: 0 or NOT_IN_BUNDLE. Any other refusal is raised."""
    plan = sized("mk_plan")
    status = library[f"mk_{descriptor.function}_plan"](ctypes.byref(device), descriptor.root, ctypes.byref(plan))
    if status and status != NOT_IN_BUNDLE:
        raise library.error(status)
    return plan, status


def try_plan(library: Library, device: Any, descriptor: Descriptor) -> Any:
    """None if the library only lacks a kernel."""
    plan, status = plan_of(library, device, descriptor)
    return None if status else plan


def build_for(descriptor: Descriptor, device: Any, emulated: bool) -> Library:
    """The library depends on the call alone, not on what was built before, so that results do too."""
    plan, _ = plan_of(planner(), device, descriptor)
    refusal = planner().error(NOT_IN_BUNDLE)
    if not plan.missing:
        raise refusal
    entry = plan.missing.decode()
    try:
        return on_demand(descriptor.function, entry, emulated, *descriptor.sections)
    except _build.BuildError as error:
        if emulated:
            raise
        manifest = shlex.quote(str(_build.manifest_of(entry, *descriptor.sections)))
        raise ValueError(HOW_TO_ADD.format(refusal=refusal, cause=error, manifest=manifest)) from None


def is_padded(library: Library, plan: Any, descriptor: Descriptor) -> bool:
    """Whether the plan's kernel has more columns than one that is generated for the call."""
    if descriptor.function not in BOUND_BY_COLUMNS:
        return False
    traits, arrays = library.traits_of(plan.kernel), {name: array for _, name, array in descriptor.slots}
    widths = int(traits["head_dim"]), int(traits["v_head_dim"])
    step = 32 if traits["dtype"] == "e4m3" else 16  # the columns of one tensor-core instruction
    needs = (arrays[name].shape[-1] for name in ("q", "out"))
    return widths[0] <= WIDEST_HEAD and any(width - need >= step for width, need in zip(widths, needs, strict=True))


def exact_library(descriptor: Descriptor, device: Any, emulated: bool) -> Library | None:
    """None if it cannot be built here, as where there is no nvcc, or no cache to write to."""
    entry = plan_of(planner(), device, descriptor)[0].missing.decode()
    if entry not in unbuildable:
        try:
            return on_demand(descriptor.function, entry, emulated, *descriptor.sections)
        except (RuntimeError, OSError):
            unbuildable.add(entry)
    return None


def serve(descriptor: Descriptor, ordinal: int) -> tuple[Library, Any]:
    """The library for this call on this GPU, and its plan."""
    emulated, device = ordinal == EMULATOR, planning_device(ordinal)
    libraries = [each for each in at_hand(emulated) if can_plan(each, descriptor)]

    def served_by(library: Library | None) -> tuple[Library, Any] | None:
        plan = library and try_plan(library, library.device(max(ordinal, 0)), descriptor)
        return (library, plan) if library and plan else None

    for library in libraries:
        if found := served_by(library):
            if choices["exact_kernels"] and library in shipped() and is_padded(*found, descriptor):
                return served_by(exact_library(descriptor, device, emulated)) or found
            return found
    # A user's templates run with the user's rights, so only the user generates from them.
    if descriptor.api is API:
        library = build_for(descriptor, device, emulated)
    elif libraries:
        library = libraries[0]
    else:
        raise ValueError(f"{descriptor.function} was loaded only for {'a GPU' if emulated else 'the emulator'}")
    if found := served_by(library):
        return found
    raise library.error(NOT_IN_BUNDLE)

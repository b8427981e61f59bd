"""Plans an operation while JAX traces it, and emits the FFI call that native/xla_handler.cpp serves."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from moonkiln import _build, _bundles
from moonkiln._cache import cached, digest
from moonkiln._descriptor import Array, Descriptor, results_in
from moonkiln._dtypes import with_advice
from moonkiln._framework import dtype_name
from moonkiln._library import Library, context_options
from moonkiln._operations import Operation
from moonkiln.jax._sharding import varying_like

TARGET = "moonkiln"


@cache
def handler(emulated: bool) -> ctypes.CDLL:
    """It is built against the installed jaxlib's own headers, so that one wheel serves every version."""
    source, headers = _build.NATIVE / "xla_handler.cpp", Path(jax.ffi.include_dir())

    def build(library: Path) -> None:
        _build.run(
            [_build.CXX, "-std=c++17", "-O1", "-shared", "-fPIC", "-s", "-w", f"-I{headers}", source, "-o", library]
        )

    symbols = ctypes.CDLL(str(cached("xla", [source, *sorted(headers.glob("xla/ffi/api/*.h"))], build)))
    function, platform = (symbols.moonkiln_cpu, "cpu") if emulated else (symbols.moonkiln_gpu, "CUDA")
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(function), platform=platform)
    return symbols


def ordinals() -> list[int]:
    """A trace does not know its device, so it is planned for the first of the default back end."""
    backend = jax.default_backend()
    if backend == "gpu":
        return [device.local_hardware_id for device in jax.local_devices()]
    if backend == "cpu" and os.getenv("MOONKILN_EMULATE"):
        return [_bundles.EMULATOR]
    raise ValueError(f"JAX's default back end is {backend}, but {_bundles.NOT_EMULATING}")


def add_target(library: Library, function: str) -> int:
    """The key is the same in every process, so that JAX's compilation cache can serve the program."""
    key = int(digest([str(library.path), function, repr(context_options)])[:15], 16)
    for ordinal in ordinals():
        device, add = max(ordinal, 0), handler(ordinal == _bundles.EMULATOR).moonkiln_add_target
        add(ctypes.c_int64(key), device, library[f"mk_{function}"], library["mk_last_error"], library.context(device))
    return key


def launch(operation: Operation, inputs: Mapping[str, jax.Array], options: Mapping[str, Any]) -> list[jax.Array]:
    arrays = {name: Array(array.shape, dtype_name(array)) for name, array in inputs.items()}
    fields = operation.fields(arrays, options)
    try:
        descriptor = Descriptor(operation.function, fields)
        library, plan = _bundles.serve(descriptor, ordinals()[0])
    except ValueError as refusal:
        raise with_advice(refusal, arrays) from None

    # A result that starts from a value is an operand too, and XLA gives the two one buffer.
    results: list[Array] = [arrays[name] for name in operation.updated]
    aliases = {list(arrays).index(name): index for index, name in enumerate(operation.updated)}
    operands = list(inputs.values())
    for result in results_in(fields):
        if result.fill is not None:
            aliases[len(operands)] = len(results)
            operands.append(jnp.full(result.shape, result.fill, result.dtype))
        results.append(result)
    buffer_of = {array: index for index, array in enumerate(arrays.values())}
    buffer_of |= {array: len(operands) + index for index, array in enumerate(results)}

    addresses = [(word, buffer_of[array]) for word, _, array in descriptor.slots]
    addresses += [(word, -target) for word, target in descriptor.links]
    words = np.frombuffer(descriptor.memory, np.int64, descriptor.used).copy()
    words[[word for word, _ in descriptor.links]] = 0
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    types.append(jax.ShapeDtypeStruct((plan.workspace_bytes + plan.workspace_alignment,), np.uint8))
    call = jax.ffi.ffi_call(TARGET, types, vmap_method="sequential", input_output_aliases=aliases)
    key = np.int64(add_target(library, operation.function))
    attributes = {"key": key, "descriptor": words, "addresses": np.array(addresses, np.int64).ravel()}
    return varying_like(call(*varying_like(operands, operands), **attributes)[:-1], operands)

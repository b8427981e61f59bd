"""Calls a build of Moonkiln through ctypes, on PyTorch's tensors and stream."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from api import Api

BEST = "best"
DTYPE_CONSTANTS = {
    torch.float32: "MK_F32",
    torch.float16: "MK_F16",
    torch.bfloat16: "MK_BF16",
    torch.float8_e4m3fn: "MK_E4M3",
    torch.int32: "MK_I32",
    torch.uint8: "MK_U8",
}


class NotServedError(Exception):
    """This candidate has no kernel for this case, which is no failure."""


class Library:
    def __init__(self, path: Path, record: Path) -> None:
        """`record` is the moonkiln.json of this bundle, or of any later one: descriptors only grow."""
        if not (declarations := json.loads(record.read_text()).get("api")):
            raise ValueError(f"{record} does not describe the API; name a newer moonkiln.json with --record")
        self.api = Api(declarations)
        self.symbols = ctypes.CDLL(str(path.resolve()))
        self.functions: dict[str, Any] = {}
        info_type = self.api.type("mk_kernel_info")
        infos = [info_type.from_address(self.call("mk_kernel_at", i)) for i in range(self.call("mk_kernel_count"))]
        self.kernels = {info.name.decode(): info for info in infos if info.role == info.op}

    def call(self, name: str, *arguments: Any) -> Any:
        if name not in self.functions:
            function = self.symbols[name]
            function.restype, function.argtypes = self.api.signature(name)
            self.functions[name] = function
        return self.functions[name](*arguments)

    def must(self, name: str, *arguments: Any) -> None:
        status = self.call(name, *arguments)
        if status != 0:
            not_served = status in (self.api.constants[f"MK_ERROR_{s}"] for s in ("UNSUPPORTED", "NOT_IN_BUNDLE"))
            raise (NotServedError if not_served else RuntimeError)(self.call("mk_last_error").decode())

    @cached_property
    def context(self) -> ctypes.c_void_p:
        """Made at first use, since a process that has touched CUDA cannot fork workers."""
        context = ctypes.c_void_p()
        self.must("mk_create", ctypes.byref(context), torch.cuda.current_device())
        return context

    def tensor(self, tensor: torch.Tensor) -> Any:
        dtype = self.api.constants[DTYPE_CONSTANTS[tensor.dtype]]
        return self.api.type("mk_tensor")(
            data=tensor.data_ptr(), dtype=dtype, rank=tensor.dim(), shape=tuple(tensor.shape), stride=tensor.stride()
        )

    def fill(self, struct: Any, fields: dict[str, Any]) -> Any:
        """A dictionary fills a nested struct, or one that the field points to. None leaves the field absent, and
        a string names a constant."""
        for name, value in fields.items():
            current = getattr(struct, name)  # also catches a misspelt name, which setattr would accept
            if isinstance(value, dict) and not isinstance(current, ctypes.Structure):
                setattr(struct, name, ctypes.pointer(self.fill(current._type_(), value)))
            elif isinstance(value, dict):
                self.fill(current, value)
            elif isinstance(value, str):
                setattr(struct, name, self.api.constants[value])
            elif value is not None:
                setattr(struct, name, self.tensor(value) if isinstance(value, torch.Tensor) else value)
        if hasattr(struct, "size"):
            struct.size = ctypes.sizeof(struct)
        return struct

    def plan(self, operation: str, descriptor: Any) -> Any:
        plan, device = self.call("mk_plan_init"), self.call("mk_device_of", self.context)
        self.must(f"mk_{operation}_plan", device, ctypes.byref(descriptor), ctypes.byref(plan))
        return plan

    def trait(self, kernel: str, name: str) -> str | None:
        traits = dict(pair.split("=") for pair in self.kernels[kernel].traits.decode().split())
        return traits.get(name)


@dataclass
class Candidate:
    """A library, and what is forced on its dispatch."""

    name: str
    library: Library
    family: str = BEST
    kernel: str | None = None
    last_kernel: str | None = None

    def __post_init__(self) -> None:
        if self.family != BEST and f"MK_FAMILY_{self.family.upper()}" not in self.library.api.constants:
            raise ValueError(f"there is no family '{self.family}'")

    def fits(self, operation: str) -> bool:
        return not self.kernel or operation.startswith(self.library.kernels[self.kernel].op.decode())

    def unforced(self) -> Candidate:
        return Candidate(self.name, self.library)

    def descriptor(self, operation: str, fields: dict[str, Any]) -> Any:
        library = self.library
        if not any(operation.startswith(info.op.decode()) for info in library.kernels.values()):
            raise NotServedError(f"the library has no {operation}")
        descriptor = library.fill(library.api.descriptor_of(operation)(), fields)
        if self.family != BEST:
            descriptor.family = library.api.constants[f"MK_FAMILY_{self.family.upper()}"]
        if self.kernel:
            usual = library.plan(operation, descriptor).kernel.decode()
            if not self.fits(operation) or library.trait(self.kernel, "head_dim") != library.trait(usual, "head_dim"):
                raise NotServedError("it is for another operation or head dim")
            descriptor.kernel = self.kernel.encode()
        return descriptor

    def prepare(self, operation: str, fields: dict[str, Any], result: Any) -> Callable[[], Any]:
        """Plans mk_<operation> with these descriptor fields, and gives a function that launches it for `result`."""
        library, descriptor = self.library, self.descriptor(operation, fields)
        plan = library.plan(operation, descriptor)
        self.last_kernel = plan.kernel.decode()
        workspace = torch.full((plan.workspace_bytes,), 0xFF, dtype=torch.uint8, device="cuda")

        def run(_kept_alive: object = fields) -> Any:
            stream = torch.cuda.current_stream().cuda_stream
            arguments = (ctypes.byref(descriptor), workspace.data_ptr(), plan.workspace_bytes, stream)
            library.must(f"mk_{operation}", library.context, *arguments)
            return result

        return run

    def run_in_order(self, calls: dict[str, dict[str, Any]]) -> None:
        """Launches each operation with its fields. A forced kernel serves the one that it is for."""
        if not any(map(self.fits, calls)):
            raise NotServedError("it is for another operation")
        for operation, fields in calls.items():
            (self if self.fits(operation) else self.unforced()).prepare(operation, fields, result=None)()

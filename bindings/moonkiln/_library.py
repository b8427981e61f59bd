"""One compiled bundle, through ctypes."""

from __future__ import annotations

import ctypes
import threading
from pathlib import Path
from typing import Any

from moonkiln._build import NATIVE
from moonkiln._header import Header

API = Header((NATIVE / "api.h").read_text())
REFUSALS = [API.constants[f"MK_ERROR_{name}"] for name in ("INVALID", "UNSUPPORTED", "NOT_IN_BUNDLE")]
NOT_IN_BUNDLE = API.constants["MK_ERROR_NOT_IN_BUNDLE"]


class Library:
    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path, self.prefix = path, prefix
        self.symbols = ctypes.CDLL(str(path))
        self.functions: dict[str, Any] = {}
        self.contexts: dict[int, ctypes.c_void_p] = {}
        self.lock = threading.Lock()
        if (version := self["mk_abi_version"]()) != API.constants["MK_ABI_VERSION"]:
            raise ValueError(f"{path} has ABI version {version}; regenerate its bundle with this version of moonkiln")

    def __contains__(self, name: str) -> bool:
        return hasattr(self.symbols, self.prefix + name)

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            function = self.symbols[self.prefix + name]
            function.restype, function.argtypes = API.signature(name)
            self.functions[name] = function
        return self.functions[name]

    def untyped(self, name: str) -> Any:
        """A function that gives a status. Its arguments must be C values already, which makes a call cheaper."""
        return self.symbols[self.prefix + name]

    def error(self, status: int) -> Exception:
        """For the status that this thread's last call gave."""
        return (ValueError if status in REFUSALS else RuntimeError)(self["mk_last_error"]().decode())

    def call(self, name: str, *arguments: Any) -> None:
        if status := self[name](*arguments):
            raise self.error(status)

    def context(self, ordinal: int) -> ctypes.c_void_p:
        """It lasts as long as the process, since captured graphs refer to its kernels."""
        with self.lock:
            if ordinal not in self.contexts:
                context = ctypes.c_void_p()
                self.call("mk_create", ctypes.byref(context), ordinal)
                self.contexts[ordinal] = context
            return self.contexts[ordinal]

    def device(self, ordinal: int) -> Any:
        return API.type("mk_device").from_address(self["mk_device_of"](self.context(ordinal)))


def sized(name: str, **fields: Any) -> Any:
    """A struct that begins with its own size."""
    struct = API.type(name)
    return struct(size=ctypes.sizeof(struct), **fields)

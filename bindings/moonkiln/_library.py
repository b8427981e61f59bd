"""One compiled bundle, through ctypes."""

from __future__ import annotations

import ctypes
import json
import threading
from pathlib import Path
from typing import Any

from moonkiln._api import Api
from moonkiln._build import NATIVE

API = Api(json.loads((NATIVE / "api.json").read_bytes()))
REFUSALS = [API.constants[f"MK_ERROR_{name}"] for name in ("INVALID", "UNSUPPORTED", "NOT_IN_BUNDLE")]
NOT_IN_BUNDLE = API.constants["MK_ERROR_NOT_IN_BUNDLE"]


context_options = {"sm_margin": 0, "no_dependent_launch": False}  # the fields of mk_options


class Library:
    def __init__(self, path: Path, prefix: str = "", own_api: Api = API) -> None:
        self.path, self.prefix, self.own_api = path, prefix, own_api
        # The built-in calls keep the wheel's own structs.
        self.api = API if own_api is API else Api([*own_api.declarations.values(), *API.declarations.values()])
        self.symbols = ctypes.CDLL(str(path))
        self.functions: dict[str, Any] = {}
        self.contexts: dict[tuple[int, ...], ctypes.c_void_p] = {}  # by ordinal and options
        self.lock = threading.Lock()
        if (version := self["mk_abi_version"]()) != API.constants["MK_ABI_VERSION"]:
            raise ValueError(f"{path} has ABI version {version}; regenerate its bundle with this version of moonkiln")

    def __contains__(self, name: str) -> bool:
        return name in self.api and hasattr(self.symbols, self.prefix + name)

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            if name not in self:
                raise ValueError(f"a loaded bundle lacks {name}; generate it again with this version of moonkiln")
            function = self.symbols[self.prefix + name]
            function.restype, function.argtypes = self.api.signature(name)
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
        options = dict(context_options)
        key = (ordinal, *options.values())
        with self.lock:
            if key not in self.contexts:
                context = ctypes.c_void_p()
                if any(options.values()):
                    chosen = sized("mk_options", **options)
                    self.call("mk_create_with_options", ctypes.byref(context), ordinal, ctypes.byref(chosen))
                else:
                    self.call("mk_create", ctypes.byref(context), ordinal)  # older bundles have only this
                self.contexts[key] = context
            return self.contexts[key]

    def traits_of(self, kernel: bytes) -> dict[str, str]:
        indices = range(self["mk_kernel_count"]())
        infos = (API.type("mk_kernel_info").from_address(self["mk_kernel_at"](index)) for index in indices)
        traits = next(info.traits for info in infos if info.name == kernel)
        return dict(trait.split("=") for trait in traits.decode().split())

    def device(self, ordinal: int) -> Any:
        return API.type("mk_device").from_address(self["mk_device_of"](self.context(ordinal)))


loaded: dict[bool, list[Library]] = {False: [], True: []}  # by whether they are emulated; the latest first


def has_older_bundle() -> bool:
    """Whether a loaded bundle is from before grouped_gemm could clear rows or gather in dw. It must still serve."""
    return any("mk_moe" not in library for library in loaded[True] + loaded[False])


def bundles_know(struct: str, field: str) -> bool:
    """Whether every loaded bundle is known to have this field."""
    apis = (library.own_api for library in loaded[True] + loaded[False])
    return all(struct in api and any(each["name"] == field for each in api.find(struct)["fields"]) for api in apis)


def api_of(operation: str) -> Api:
    """The wheel's or, for a user's own operation, that of the latest bundle to declare it."""
    for api in (API, *(library.api for library in loaded[True] + loaded[False])):
        if f"mk_{operation}" in api and f"mk_{operation}_plan" in api:
            return api
    raise ValueError(
        f"no loaded bundle describes mk_{operation} and mk_{operation}_plan; "
        "generate one with this version of moonkiln, and pass it to moonkiln.load_bundle"
    )


def sized(name: str, **fields: Any) -> Any:
    """A struct that begins with its own size."""
    struct = API.type(name)
    return struct(size=ctypes.sizeof(struct), **fields)

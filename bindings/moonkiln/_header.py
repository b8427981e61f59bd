"""Reads the C API out of moonkiln.h, so that no struct or signature is copied by hand."""

from __future__ import annotations

import ctypes
import re
from typing import Any

BUILT_IN_TYPES: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "mk_stream": ctypes.c_void_p,
}
DECLARATION = re.compile(r"(?:const\s+)?(?P<base>\w+)\s+(?P<stars>\**)(?P<name>\w+)(?:\[(?P<count>\w+)\])?")


class Header:
    """Knows the plain subset of C in which the public declarations are written. Types are built on demand."""

    def __init__(self, text: str) -> None:
        self.text = re.sub(r"/\*.*?\*/", " ", text, flags=re.DOTALL)
        self.types = dict(BUILT_IN_TYPES)
        self.constants = {name: int(value) for name, value in re.findall(r"#define (MK_\w+) (\d+)\b", self.text)}
        for name, body in re.findall(r"typedef enum (mk_\w+) \{(.*?)\}", self.text, flags=re.DOTALL):
            self.types[name] = ctypes.c_int
            self.constants |= {item: int(value) for item, value in re.findall(r"(\w+) = (\d+)", body)}

    def type(self, name: str) -> Any:
        if name not in self.types:
            struct = re.search(rf"typedef struct {name} \{{(.*?)\}}", self.text, flags=re.DOTALL)
            if not struct:
                raise LookupError(f"moonkiln.h does not define {name}")
            fields = [field for line in struct[1].split(";")[:-1] for field in self.fields(line)]
            self.types[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        return self.types[name]

    def fields(self, line: str) -> list[tuple[str, Any]]:
        """A line such as `mk_tensor q, k, v`."""
        first, *others = line.split(",")
        base = self.parse(first)["base"]
        return [self.declared(text) for text in (first, *(f"{base} {other}" for other in others))]

    def parse(self, declaration: str) -> re.Match[str]:
        parts = DECLARATION.fullmatch(declaration.strip())
        if not parts:
            raise LookupError(f"cannot read the declaration '{declaration.strip()}' in moonkiln.h")
        return parts

    def pointer_to(self, name: str) -> Any:
        if name.endswith("_desc"):
            return ctypes.POINTER(self.type(name))
        return ctypes.c_char_p if name == "char" else ctypes.c_void_p

    def declared(self, declaration: str) -> tuple[str, Any]:
        """The name and type in a declaration."""
        parts = self.parse(declaration)
        ctype = self.pointer_to(parts["base"]) if parts["stars"] else self.type(parts["base"])
        if count := parts["count"]:
            ctype *= int(self.constants.get(count, count))
        return parts["name"], ctype

    def signature(self, function: str) -> tuple[Any, list[Any]]:
        """The types of the result and the parameters."""
        prototype = re.search(rf"MK_API ([\w\s*]+\b{function})\(([^)]*)\);", self.text)
        if not prototype:
            raise LookupError(f"moonkiln.h does not declare {function}")
        parameters = [] if prototype[2] == "void" else prototype[2].split(",")
        return self.declared(prototype[1])[1], [self.declared(parameter)[1] for parameter in parameters]

    def descriptor_of(self, operation: str) -> Any:
        """The descriptor type that mk_<operation> takes."""
        prototype = re.search(rf"\bmk_{operation}\(mk_context \*\w+,\s+const (\w+) \*", self.text)
        if not prototype:
            raise LookupError(f"moonkiln.h does not declare mk_{operation}")
        return self.type(prototype[1])

"""The C API as ctypes has it, from the declarations that the generator lists under "api" in moonkiln.json."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from functools import cache
from typing import Any

Declaration = dict[str, Any]

C_TYPES: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "int": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "unsigned int": ctypes.c_uint,
    "long": ctypes.c_long,
    "long long": ctypes.c_longlong,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    **{f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@cache
def struct_type(name: str, fields: tuple[tuple[str, Any], ...]) -> Any:
    """Bundles that declare a struct alike share its type."""
    return type(name, (ctypes.Structure,), {"_fields_": fields})


class Api:
    """Of two declarations with one name, the later counts. Types are built on demand."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self.declarations = {each["name"]: each for each in declarations if each["kind"] != "section"}
        self.types = dict(C_TYPES)
        items = [item for each in self.declarations.values() for item in each.get("values", [each])]
        self.constants: dict[str, int] = {item["name"]: item["value"] for item in items if "value" in item}

    def __contains__(self, name: str) -> bool:
        return name in self.declarations

    def find(self, name: str) -> Declaration:
        if name not in self:
            raise LookupError(f"{name} is not declared, or not in the plain C that moonkiln.json can describe")
        return self.declarations[name]

    def type(self, name: str) -> Any:
        if name not in self.types:
            declaration = self.find(name)
            if declaration["kind"] == "struct":
                fields = tuple((field["name"], self.type_of_field(field)) for field in declaration["fields"])
                self.types[name] = struct_type(name, fields)
            else:
                self.types[name] = ctypes.c_int if declaration["kind"] == "enum" else self.type_of(declaration)
        return self.types[name]

    def type_of(self, typed: Declaration) -> Any:
        """A pointer is typed only if it leads to text, a descriptor or a list of arguments."""
        name, pointers = typed["type"], typed.get("pointers", 0)
        if pointers == 0:
            element = self.type(name)
        elif pointers == 1 and name == "char":
            element = ctypes.c_char_p
        elif pointers == 1 and name.endswith(("_desc", "_argument")) and name in self:
            element = ctypes.POINTER(self.type(name))
        else:
            element = ctypes.c_void_p
        return element * typed["count"] if "count" in typed else element

    def type_of_field(self, field: Declaration) -> Any:
        is_tensor_list = (field["type"], field.get("pointers"), field.get("count")) == ("mk_tensor", 1, None)
        return ctypes.POINTER(self.type("mk_tensor")) if is_tensor_list else self.type_of(field)

    def signature(self, function: str) -> tuple[Any, list[Any]]:
        """The types of the result and the parameters."""
        declaration = self.find(function)
        return self.type_of(declaration["result"]), [self.type_of(each) for each in declaration["parameters"]]

    def descriptor_of(self, operation: str) -> Any:
        """The descriptor type that mk_<operation> takes."""
        return self.type(self.find(f"mk_{operation}")["parameters"][1]["type"])

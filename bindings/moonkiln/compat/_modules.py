"""Makes Moonkiln's modules answer to the names of another package."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any


class StandIn(metadata.Distribution):
    """A distribution and its finder, for code that asks which version is installed."""

    def __init__(self, name: str, version: str, packages: list[str]) -> None:
        self.texts = {"METADATA": f"Name: {name}\nVersion: {version}\n", "top_level.txt": "\n".join(packages)}

    def read_text(self, filename: str) -> str | None:
        return self.texts.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(path)

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[StandIn]:
        if context.name is None or context.name.lower().replace("_", "-") == self.name:
            yield self


def installed_folders(name: str) -> list[str]:
    """Where the other modules of a package that is really there are still found."""
    spec = find_spec(name)
    return list(spec and spec.submodule_search_locations or ())


def stand_in(distribution: str, version: str, modules: Mapping[str, ModuleType | None]) -> None:
    """Each name, parents first, gets the public functions of its module. None is a package with no functions."""
    if not any(isinstance(each, StandIn) and each.name == distribution for each in sys.meta_path):
        sys.meta_path.insert(0, StandIn(distribution, version, [name for name in modules if "." not in name]))
    for name, ours in modules.items():
        if name not in sys.modules:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = installed_folders(name)
            sys.modules[name] = module_from_spec(spec)
        module, (parent, _, child) = sys.modules[name], name.rpartition(".")
        vars(module).update({key: getattr(ours, key) for key in getattr(ours, "__all__", ()) if key != "install"})
        if parent:
            setattr(sys.modules[parent], child, module)
        else:
            vars(module).setdefault("__version__", version)

"""Calls Moonkiln as a user of PyTorch does, so that the time includes whatever the Python package adds."""

from __future__ import annotations

import importlib
import importlib.util
from types import ModuleType


class Package:
    name = "package"

    def __init__(self) -> None:
        if not importlib.util.find_spec("moonkiln"):
            raise ValueError("--package needs Moonkiln's Python package: pip install .")

    @property
    def functions(self) -> ModuleType:
        """Imported at first use, since a process that has touched CUDA cannot fork workers."""
        return importlib.import_module("moonkiln.torch")

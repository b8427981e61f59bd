"""Calls Moonkiln as a user of PyTorch does, so that the time includes whatever the Python package adds."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType

from library import NotServedError
from problem import Run
from results import PACKAGE


class Package:
    name = PACKAGE

    def __init__(self) -> None:
        if not importlib.util.find_spec("moonkiln"):
            raise ValueError("--package needs Moonkiln's Python package: pip install .")

    @property
    def functions(self) -> ModuleType:
        """Imported at first use, since a process that has touched CUDA cannot fork workers."""
        return importlib.import_module("moonkiln.torch")

    def prepare(self, set_up: Callable[[ModuleType], Run]) -> Run:
        """The package plans, and so may refuse, only at the first call."""
        try:
            run = set_up(self.functions)
            run()
        except ValueError as refusal:
            raise NotServedError(str(refusal).partition("\n")[0]) from None
        return run

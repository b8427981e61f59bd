"""Every call that the released signatures allowed still means the same."""

import inspect
import pkgutil
from pathlib import Path

import pytest

SIGNATURES = (Path(__file__).parents[1] / "released/0.1.0/signatures.txt").read_text().splitlines()


@pytest.mark.parametrize("line", SIGNATURES, ids=lambda line: line.partition("(")[0])
def test_a_signature_has_only_grown(line):
    name, _, parameters = line.partition("(")
    released = inspect.signature(eval(f"lambda {parameters[:-1]}: None")).parameters
    today = inspect.signature(pkgutil.resolve_name(name)).parameters
    for place, old in enumerate(released.values()):
        new = today[old.name]
        assert old.default in (old.empty, new.default), old.name
        if old.kind is old.POSITIONAL_OR_KEYWORD:
            assert (list(today).index(old.name), new.kind) == (place, old.kind), old.name
    for new in today.values():
        assert new.name in released or new.default is not new.empty or new.kind is new.VAR_KEYWORD, new.name

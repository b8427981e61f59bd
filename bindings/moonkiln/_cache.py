"""A cache of built files that any number of threads and processes may share."""

from __future__ import annotations

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

FORMAT = "v1"


def digest(parts: Iterable[str | Path]) -> str:
    """Of these texts, and of the contents of these files."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else part.encode()).digest())
    return total.hexdigest()[:24]


def cached(kind: str, inputs: Iterable[str | Path], build: Callable[[Path], object], suffix: str = ".so") -> Path:
    """The file that `build` makes from these inputs, at a path in a scratch folder. One caller builds and the others
    wait. The file appears whole or not at all, and the lock ends with its process."""
    home = os.getenv("MOONKILN_CACHE") or Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "moonkiln")
    path = Path(home).absolute() / FORMAT / f"{kind}-{digest(inputs)}{suffix}"
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("w")
    except OSError as error:
        raise RuntimeError(f"cannot write to the cache ({error}); set MOONKILN_CACHE to another folder") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                built = Path(scratch, path.name)
                build(built)
                with built.open("rb") as file:
                    os.fsync(file.fileno())
                built.rename(path)
    return path

"""What holds for the whole process: how calls launch, and when their kernels load."""

from __future__ import annotations

import os

from moonkiln import _bundles
from moonkiln._library import context_options

MOST_SMS = 2**31 - 1


def configure(
    *, sm_margin: int | None = None, dependent_launch: bool | None = None, exact_kernels: bool | None = None
) -> None:
    """Sets how later calls launch; None leaves a setting alone. What was captured or traced before is not changed.

    sm_margin, at first 0, is how many SMs to leave to other work, such as NCCL's kernels. Without dependent_launch,
    which is at first on, no kernel starts until the one before it has ended. Without exact_kernels, which is at
    first on, no kernel is built for a head dim that one of the wheel's serves by padding."""
    if sm_margin is not None and (type(sm_margin) is not int or not 0 <= sm_margin <= MOST_SMS):
        raise ValueError(f"sm_margin is {sm_margin!r}; it must be a number of SMs")
    for name, value in (("dependent_launch", dependent_launch), ("exact_kernels", exact_kernels)):
        if value is not None and not isinstance(value, bool):
            raise ValueError(f"{name} is {value!r}; it must be True or False")
    if exact_kernels is not None:
        _bundles.choices["exact_kernels"] = exact_kernels
    if sm_margin is not None:
        context_options["sm_margin"] = sm_margin
    if dependent_launch is not None:
        context_options["no_dependent_launch"] = not dependent_launch
    _bundles.forget_prepared_calls()


def preload(device: int = 0) -> None:
    """Loads the wheel's kernels and those of the loaded bundles on the GPU of this ordinal. Otherwise each is loaded by
    its first launch, which may then wait for all work on the GPU. Call it after configure and load_bundle."""
    for library in _bundles.at_hand(emulated=bool(os.getenv("MOONKILN_EMULATE"))):
        library.call("mk_preload", library.context(device), None)

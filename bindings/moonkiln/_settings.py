"""What holds for the whole process: how calls launch, and when their kernels load."""

from __future__ import annotations

import os

from moonkiln import _bundles
from moonkiln._library import context_options

MOST_SMS = 2**31 - 1


def configure(*, sm_margin: int | None = None, dependent_launch: bool | None = None) -> None:
    """Sets how later calls launch; None leaves a setting alone. What was captured or traced before is not changed.

    sm_margin, at first 0, is how many SMs to leave to other work, such as NCCL's kernels. Without dependent_launch,
    which is at first on, no kernel starts until the one before it has ended."""
    if sm_margin is not None and (type(sm_margin) is not int or not 0 <= sm_margin <= MOST_SMS):
        raise ValueError(f"sm_margin is {sm_margin!r}; it must be a number of SMs")
    if dependent_launch is not None and not isinstance(dependent_launch, bool):
        raise ValueError(f"dependent_launch is {dependent_launch!r}; it must be True or False")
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

from __future__ import annotations

from patterns import PATTERN_KEYS, PatternInputs
from problem import Case

from operations.attention_forward import AttentionForward


class PatternForward(AttentionForward):
    title = "Masks and biases, forward"
    workloads = "pattern"
    keys = PATTERN_KEYS
    make_inputs = PatternInputs

    @classmethod
    def takes(cls, case: Case) -> bool:
        return case["kind"] != "dropout"

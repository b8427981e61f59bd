from __future__ import annotations

from problem import Case

from operations.attention_backward import AttentionBackward


class DeterministicBackward(AttentionBackward):
    title = "Deterministic backward"
    deterministic = True
    anchors_only = ("cudnn",)

    @classmethod
    def takes(cls, case: Case) -> bool:
        return super().takes(case) and "seconds" not in case

    def peer_names(self) -> list[str]:
        names = {"cudnn": "cudnn", "fa3": "fa3-deterministic"}
        return [names[name] for name in super().peer_names() if name in names]

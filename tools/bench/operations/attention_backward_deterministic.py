from __future__ import annotations

from operations.attention_backward import AttentionBackward


class DeterministicBackward(AttentionBackward):
    """The peers that run beside it are not deterministic; they are there to scale the recorded one that is."""

    deterministic = True

from __future__ import annotations

import peers
from kv_cache import MLA_DIM, MLA_V_DIM
from problem import Case, Peers, Run

from operations.attention_decode import AttentionDecode


class MlaDecode(AttentionDecode):
    """Multi-head latent attention: all heads share one row of the cache, whose first columns are also v."""

    title = "MLA decode"
    workloads = "mla"
    keys = {"batch", "seq", "lengths", "heads", "tokens", "logit_std"}
    unit = "TFLOP/s"

    @classmethod
    def takes(cls, case: Case) -> bool:
        return "topk" not in case

    def __init__(self, case: Case) -> None:
        super().__init__(case | {"kv_heads": 1, "dim": MLA_DIM, "page": 64})
        pairs = sum(length - back for length in self.lengths for back in range(self.new_tokens[0]))
        self.work = 2 * pairs * case["heads"] * (MLA_DIM + MLA_V_DIM)

    def flashmla(self) -> Run:
        """Its first call makes the schedule, which is therefore not timed."""
        module = peers.module_of("flashmla")
        arguments = (self.page_table, self.seqlens, MLA_V_DIM, *module.get_mla_metadata())
        return lambda: module.flash_mla_with_kvcache(self.batched_q, self.k, *arguments, causal=True)[0]

    def peers(self) -> Peers:
        return dict.fromkeys(peers.installed("flashmla"), self.flashmla)

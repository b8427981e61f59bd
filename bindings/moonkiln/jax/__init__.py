"""Moonkiln for JAX, with the functions of moonkiln.torch."""

from moonkiln._cache_append import Appending
from moonkiln._delta import Delta
from moonkiln._experts import Experts
from moonkiln._functions import Functions
from moonkiln._indexer import Indexer
from moonkiln._quantized import Quantizing
from moonkiln._sparse import Sparse
from moonkiln._thd import Thd
from moonkiln.jax._call import call
from moonkiln.jax._ops import JAX
from moonkiln.jax._ring import ring_attention

__all__ = [
    "attention",
    "block_mask",
    "cache_append",
    "call",
    "causal_conv",
    "decode",
    "gated_delta",
    "grouped_gemm",
    "index_scores",
    "index_topk",
    "merge",
    "moe",
    "pack_weights",
    "quantize",
    "ring_attention",
    "route",
    "router",
    "sparse_attention",
    "thd",
]

_functions = Functions(JAX)
attention = _functions.attention
block_mask = _functions.block_mask
decode = _functions.decode
grouped_gemm = _functions.grouped_gemm
merge = _functions.merge
route = _functions.route

cache_append = Appending(JAX).cache_append

sparse_attention = Sparse(JAX).sparse_attention

_experts = Experts(JAX)
moe = _experts.moe
router = _experts.router

_indexer = Indexer(JAX)
index_scores = _indexer.index_scores
index_topk = _indexer.index_topk

_quantizing = Quantizing(JAX)
pack_weights = _quantizing.pack_weights
quantize = _quantizing.quantize

thd = Thd(JAX)

_delta = Delta(JAX)
causal_conv = _delta.causal_conv
gated_delta = _delta.gated_delta

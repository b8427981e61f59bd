"""Importing this makes "moonkiln" an attn_implementation and an experts_implementation of Transformers."""

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.finegrained_fp8 import FP8ExpertsInterface
from transformers.integrations.moe import ExpertsInterface

from moonkiln.transformers._attention import attention_forward
from moonkiln.transformers._experts import experts_forward
from moonkiln.transformers._fp8_experts import fp8_experts_forward
from moonkiln.transformers._masks import make_mask
from moonkiln.transformers._models import check_models_as_they_load
from moonkiln.transformers._paged import ask_for_block_tables, paged_attention_forward
from moonkiln.transformers._watching import watch_mask_builders

AttentionInterface.register("moonkiln", attention_forward)
AttentionInterface.register("paged|moonkiln", paged_attention_forward)
AttentionMaskInterface.register("moonkiln", make_mask)
ExpertsInterface.register("moonkiln", experts_forward)
FP8ExpertsInterface.register("moonkiln", fp8_experts_forward)
check_models_as_they_load()
watch_mask_builders()
ask_for_block_tables()

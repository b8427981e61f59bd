"""Importing this makes attn_implementation="moonkiln" available to Hugging Face Transformers."""

from transformers import AttentionInterface, AttentionMaskInterface

from moonkiln.transformers._attention import attention_forward
from moonkiln.transformers._masks import make_mask
from moonkiln.transformers._models import check_models_as_they_load

AttentionInterface.register("moonkiln", attention_forward)
AttentionMaskInterface.register("moonkiln", make_mask)
check_models_as_they_load()

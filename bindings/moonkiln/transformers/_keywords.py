"""Every keyword that Transformers passes to an attention function, and what becomes of it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# These go straight to moonkiln.torch, under its name for them.
PASSED_ON = {"scaling": "scale", "softcap": "softcap", "s_aux": "sinks"}
IF_SET = ("dropout", "deterministic")

# These say which keys a query sees, and attention_forward reads them.
HONOURED = """
    is_causal sliding_window position_bias position_ids seq_idx cu_seq_lens_q cu_seq_lens_k indices block_indices
"""

# Continuous batching adds these.
PAGED = ("cache", "block_table", "read_index", "write_index", "logits_indices", "logits_processor_args")
REFUSED = dict.fromkeys(PAGED, "continuous batching needs attn_implementation='paged|moonkiln'")
REFUSED["head_mask"] = "Moonkiln cannot mask heads"

# These are meant for other parts of a model, which hands all its keywords down to every layer.
HARMLESS = """
    max_length_q max_length_k max_seqlen max_seqlen_q max_seqlen_k layer_idx
    use_cache cache_position cache_params past_key_values logits_to_keep is_first_iteration
    return_dict output_hidden_states output_router_logits labels shift_labels num_items_in_batch
    input_ids inputs_embeds token_type_ids mm_token_type_ids position_embeddings per_layer_inputs ple_input_ids
    encoder_outputs encoder_hidden_states encoder_attention_mask
    decoder_input_ids decoder_inputs_embeds decoder_position_ids decoder_attention_mask
    pixel_values pixel_values_videos image_sizes image_grid_thw video_grid_thw second_per_grid_ts rope_deltas
    interpolate_pos_encoding vision_feature_layer vision_feature_select_strategy
    visual_pos_masks deepstack_visual_embeds image_attention_mask cross_attention_gate
"""

ACCEPTED = frozenset([*PASSED_ON, *IF_SET, *HONOURED.split(), *HARMLESS.split()])
warned: set[str] = set()


def check_keywords(keywords: Mapping[str, Any]) -> None:
    for name, value in keywords.items():
        if value is None or name in ACCEPTED:
            continue
        if name in REFUSED:
            raise ValueError(f"the model passes `{name}` to its attention; {REFUSED[name]}")
        if name == "output_attentions":
            if value:
                warn_once("Moonkiln never forms the attention weights, so `output_attentions` gives none")
        elif any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value)):
            raise ValueError(f"the model passes a tensor to its attention as `{name}`, which Moonkiln does not know")
        else:
            warn_once(f"the model passes `{name}` to its attention; Moonkiln does not know it, and ignores it")


@torch.compiler.assume_constant_result  # so that it runs while compiling, and breaks no graph
def warn_once(message: str) -> None:
    if message not in warned:
        warned.add(message)
        warnings.warn(message, stacklevel=2)


def options_for(query: torch.Tensor, key: torch.Tensor, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Checks a layer's call, and gives those of its keywords that moonkiln.torch takes."""
    check_keywords(keywords)
    if key.dtype == torch.float32 and not torch.is_autocast_enabled(key.device.type):
        raise ValueError(
            "the model runs in float32, but Moonkiln's attention takes 16 bits; "
            "load it with dtype=torch.bfloat16, or call it under torch.autocast"
        )
    options = {ours: keywords[theirs] for theirs, ours in PASSED_ON.items() if keywords.get(theirs) is not None}
    return (
        {"scale": query.shape[-1] ** -0.5} | options | {name: keywords[name] for name in IF_SET if keywords.get(name)}
    )

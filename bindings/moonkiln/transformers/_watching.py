"""Finds out two things about a mask that neither Transformers nor Dynamo tells."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch._dynamo.comptime import ComptimeContext, comptime
from transformers import masking_utils


class Notes(threading.local):
    lacks_positions = False  # whether the mask builder that is running was given no position_ids
    is_used = False  # see is_used_in_graph


noted = Notes()


def watch_mask_builders() -> None:
    """Wraps the function that they all begin with."""
    preprocess = masking_utils._preprocess_mask_arguments

    def watching(
        config: Any,
        inputs_embeds: Any,
        attention_mask: Any,
        past_key_values: Any,
        position_ids: Any,
        *others: Any,
        **keywords: Any,
    ) -> Any:
        if config._attn_implementation == "moonkiln":
            noted.lacks_positions = position_ids is None
        return preprocess(config, inputs_embeds, attention_mask, past_key_values, position_ids, *others, **keywords)

    masking_utils._preprocess_mask_arguments = watching


def note_users(context: ComptimeContext) -> None:
    users = context.get_local("tensor").as_proxy().node.users
    noted.is_used = any(user.target != "size" for user in users)


@torch.compiler.assume_constant_result
def noted_use() -> bool:
    return noted.is_used


def is_used_in_graph(tensor: torch.Tensor) -> bool:
    """Whether the graph that Dynamo is tracing has done anything with it so far, and so may have edited it."""
    comptime(note_users)  # which can give no result
    return noted_use()

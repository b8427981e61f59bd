"""Finds the models that compute their own attention. Transformers accepts our name for them, and never calls us."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any

from transformers import PreTrainedModel

OWN_ATTENTION = "{} computes its own attention and never calls Moonkiln; load it without attn_implementation='moonkiln'"

with_own_attention: set[str] = set()  # model types


def check_model(model: PreTrainedModel) -> None:
    """Warns, unless the model cannot even be built under our name."""
    classes = [each for each in type(model).__mro__ if issubclass(each, PreTrainedModel)]
    modules = {each.__module__ for each in classes} - {PreTrainedModel.__module__}
    names = {name for module in modules & set(sys.modules) for name in vars(sys.modules[module])}
    model_type = model.config.model_type
    if "ALL_ATTENTION_FUNCTIONS" in names or model._can_set_attn_implementation():
        with_own_attention.discard(model_type)  # it may share its config with a wrapper that has its own
        return
    message = OWN_ATTENTION.format(model_type or type(model).__name__)
    if any(name.endswith("_ATTENTION_CLASSES") for name in names):  # a table by name, which lacks ours
        raise ValueError(message)
    with_own_attention.add(model_type)
    warnings.warn(message, stacklevel=2)


def refuse_own_attention(config: Any) -> None:
    """For when a model asks for our mask."""
    if getattr(config, "model_type", None) and config.model_type in with_own_attention:
        raise ValueError(OWN_ATTENTION.format(config.model_type))


def check_models_as_they_load() -> None:
    """Transformers has no hook for this, so we wrap the method in which it vets its own implementations."""
    vet = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(vet)
    def get_correct_attn_implementation(model: PreTrainedModel, *arguments: Any, **keywords: Any) -> str:
        implementation = vet(model, *arguments, **keywords)
        if implementation == "moonkiln":
            check_model(model)
        return implementation

    PreTrainedModel.get_correct_attn_implementation = get_correct_attn_implementation

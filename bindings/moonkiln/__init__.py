"""Moonkiln's kernels from Python. Import moonkiln.torch, moonkiln.jax, moonkiln.transformers or moonkiln.compat."""

from moonkiln._block_masks import BlockMask
from moonkiln._bundles import load_bundle
from moonkiln._patterns import Pattern
from moonkiln._settings import configure, preload

__all__ = ["BlockMask", "Pattern", "configure", "load_bundle", "preload"]

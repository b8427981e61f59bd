"""Moonkiln's kernels from Python. Import moonkiln.torch, moonkiln.jax, moonkiln.transformers or moonkiln.compat."""

from moonkiln._bundles import load_bundle

__all__ = ["load_bundle"]

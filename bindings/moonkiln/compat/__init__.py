"""Moonkiln under the names of other libraries: moonkiln.compat.fbgemm and moonkiln.compat.transformer_engine."""

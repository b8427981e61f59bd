"""The public functions of the gated delta rule, which moonkiln.torch and moonkiln.jax share."""

from __future__ import annotations

from typing import Any, Generic

from moonkiln import _delta_operations  # noqa: F401 (it registers them)
from moonkiln._framework import Framework, T


class Delta(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def gated_delta(
        self,
        q: T,
        k: T,
        v: T,
        g: T,
        beta: T,
        *,
        state: T | None = None,
        cu_seqlens: T | None = None,
        normalize: bool = False,
        scale: float | None = None,
        a_log: T | None = None,
        dt_bias: T | None = None,
        lower_bound: float | None = None,
        beta_limit: float | None = None,
        slots: T | None = None,
        final_slots: T | None = None,
        decode: bool = False,
    ) -> tuple[T, T]:
        """Linear attention by the gated delta rule. Gives out, like v, and the f32 state [B, Hv, K, V] at the end.

        q and k are [B, T, H, K], v is [B, T, Hv, V] and beta is [B, T, Hv]; with cu_seqlens they have no B. g, the
        logarithm of the decay, is like beta, or for KDA [B, T, Hv, K]. With a_log, g stands for
        -exp(a_log) softplus(g + dt_bias) or, with lower_bound too, lower_bound sigmoid(exp(a_log) (g + dt_bias)).
        With beta_limit, beta stands for beta_limit sigmoid(beta).

        `decode` goes a token at a time in f32, which suits 1 to 16 tokens. With slots or final_slots, state is a pool
        that is updated in place and returned. In decode, final_slots of [B, T] keeps the state after every token."""
        q, k, v = self.framework.autocast(q, k, v)
        arrays = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "cu_seqlens": cu_seqlens}
        arrays |= {"a_log": a_log, "dt_bias": dt_bias, "slots": slots, "final_slots": final_slots, "state": state}
        options = {"normalize": normalize, "scale": scale, "lower_bound": lower_bound, "beta_limit": beta_limit}
        return self.run("gated_delta_decode" if decode else "gated_delta", arrays, options, v)

    def causal_conv(
        self,
        x: T,
        weight: T,
        bias: T | None = None,
        *,
        state: T | None = None,
        cu_seqlens: T | None = None,
        silu: bool = False,
        slots: T | None = None,
        final_slots: T | None = None,
    ) -> tuple[T, T]:
        """The depthwise convolution of x [B, T, C] with weight [C, W], for W up to 4. It has no gradient.

        Gives out, like x, and the state [B, C, W - 1] of last inputs. The other arguments are as in gated_delta."""
        (x,) = self.framework.autocast(x)
        arrays = {"x": x, "weight": weight, "bias": bias, "cu_seqlens": cu_seqlens}
        arrays |= {"slots": slots, "final_slots": final_slots, "state": state}
        return self.run("causal_conv", arrays, {"silu": silu}, x)

    def run(self, name: str, arrays: dict[str, Any], options: dict[str, Any], like: Any) -> tuple[T, T]:
        f = self.framework
        if arrays["slots"] is None and arrays["final_slots"] is None:
            out, state = f.run(name, arrays, options)
        elif arrays["state"] is None:
            raise ValueError("slots and final_slots need a pool; pass it as state")
        else:
            out = f.empty_like(like) if arrays["cu_seqlens"] is None else f.full(like, like.shape, 0)
            state, out = f.run(f"{name}_in_pool", arrays | {"out": out}, options)
        return out, state

"""The C calls, for every framework: their arguments, the descriptor that these fill, and the shapes of the results.

Real calls and fake ones both take their results from here, and the C plan refuses any whose shape is wrong. Shapes
are sliced and never indexed, so that a tensor of the wrong rank gets as far as C, which says what is wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace as Arguments
from typing import Any

from moonkiln._cache_formats import FORMATS, format_constant, has_format, value_columns
from moonkiln._descriptor import Array, Fields, Result
from moonkiln._dtypes import INT32_MAX
from moonkiln._library import API, bundles_know, has_older_bundle

FP8 = "float8_e4m3fn"
LATENT_COLUMNS = 512  # of k, that stand for an absent v
Options = dict[str, type]


class Operation:
    """`function` is the C call. An array whose name ends in ! is updated in place. Any other argument may be None."""

    def __init__(self, function: str, arrays: str, options: Options, describe: Callable[[Arguments], Fields]) -> None:
        self.name, self.function, self.options, self.describe = describe.__name__, function, options, describe
        self.arrays = arrays.replace("!", "").split()
        self.updated = [name[:-1] for name in arrays.split() if name.endswith("!")]
        self.absent = dict.fromkeys([*self.arrays, *options])

    def fields(self, arrays: Mapping[str, Array], options: Mapping[str, Any]) -> Fields:
        return self.describe(Arguments(**{**self.absent, **arrays, **options}))


OPERATIONS: dict[str, Operation] = {}


def operation(function: str, arrays: str, **options: type) -> Callable[[Callable[[Arguments], Fields]], None]:
    def register(describe: Callable[[Arguments], Fields]) -> None:
        OPERATIONS[describe.__name__] = Operation(function, arrays, options, describe)

    return register


def taken(a: Arguments, names: str) -> Fields:
    return {name: getattr(a, name) for name in names.split()}


def like(array: Array, fill: float | None = None) -> Result:
    return Result(array.shape, array.dtype, fill=fill)


def widened(dtype: str) -> str:
    return "bfloat16" if dtype == FP8 else dtype


ATTENTION = """q k v cu_seqlens_q cu_seqlens_k seqlens_q seqlens_k page_table batch_idx q_scale k_scale v_scale
    alibi_slopes mask sinks shared_prefix qv leftpad_k dropout_seed"""
NUMBERS: Options = {each["name"]: float for each in API.find("mk_attention_desc")["fields"] if each["type"] == "float"}
"""The scale, and the numbers that turn features on."""
LOGITS: Options = {
    "causal": bool,
    "window_left": int,
    "window_right": int,
    **NUMBERS,
    "top_left": bool,
    "fast_fp8": bool,
    "batch_invariant": bool,
    "deterministic": bool,  # for the gradients
    **FORMATS,
}


def window_fields(a: Arguments) -> Fields:
    fields: Fields = {}
    for side in ("window_left", "window_right"):
        if (bound := getattr(a, side)) is not None and bound >= 0:
            fields |= {side: bound if bound < INT32_MAX else INT32_MAX, f"has_{side}": True}
    return fields


def attention_inputs(a: Arguments) -> Fields:
    fields = taken(a, " ".join([ATTENTION, "causal top_left fast_fp8 batch_invariant", *NUMBERS]))
    fields |= {key: format_constant(key, name) for key in FORMATS if has_format(name := getattr(a, key))}
    return fields | window_fields(a) | {"has_scale": a.scale is not None}


def check_out(out: Any, result: Any) -> None:
    if out.shape != result.shape or out.dtype != result.dtype:
        raise ValueError(f"out is {out.dtype} {list(out.shape)}; it must be {result.dtype} {list(result.shape)}")


def forward_clears_gaps(cu_seqlens_q: Any) -> bool:
    """Whether it can be asked for zero_rest. A symbolic size is only a fake call's, and must not be compared."""
    has_sequences = cu_seqlens_q is None or all(type(size) is not int or size > 1 for size in cu_seqlens_q.shape)
    return has_sequences and bundles_know("mk_attention_desc", "zero_rest")


def attention_results(a: Arguments, zero_rest: bool = False) -> Fields:
    q, fills = a.q.shape, (a.cu_seqlens_q or a.seqlens_q) and not zero_rest
    columns = [value_columns(a.v_format, width) for width in a.v.shape[-1:]] if a.v else [LATENT_COLUMNS]
    out = Result((*q[:-1], *columns), widened(a.q.dtype), fill=0 if fills else None)
    lse = Result((*q[:-3], *q[-2:-1], *q[-3:-2]), "float32", fill=-math.inf if fills else None)
    if given := getattr(a, "out", None):
        check_out(given, out)
    return {"out": given or out, "lse": lse if a.with_lse else None}


@operation("attention_forward", ATTENTION, **LOGITS, with_lse=bool)
def attention(a: Arguments) -> Fields:
    zero_rest = forward_clears_gaps(a.cu_seqlens_q)
    return attention_inputs(a) | attention_results(a, zero_rest) | {"zero_rest": zero_rest}


@operation("attention_backward", "dout dlse out lse " + ATTENTION, **LOGITS, with_dmask=bool)
def attention_backward(a: Arguments) -> Fields:
    query_fill = 0 if a.cu_seqlens_q or a.seqlens_q else None
    key_fill = 0 if a.cu_seqlens_k or a.seqlens_k else None
    return taken(a, "dout dlse deterministic") | {
        "forward": attention_inputs(a) | taken(a, "out lse"),
        "dq": like(a.q, query_fill),
        "dk": like(a.k, key_fill),
        "dv": like(a.v, key_fill),
        "dsinks": a.sinks and Result(a.q.shape[-2:-1], "float32"),
        "dmask": Result(a.mask.shape, "float32") if a.with_dmask else None,
    }


def split_count(a: Arguments) -> Any:
    keys = math.prod([*a.k.shape[-3:-2], *(a.page_table.shape[1:2] if a.page_table else ())])
    queries = math.prod(a.q.shape[-3:-2])
    if a.window_left is not None and a.window_left >= 0 and not a.top_left:
        keys = min(keys, a.window_left + (min(queries, a.max_seqlen_q or 16) if a.cu_seqlens_q else queries))
    return (max(keys, 1) + a.split_size - 1) // a.split_size if a.split_size else 1


@operation("attention_decode", ATTENTION, **LOGITS, with_lse=bool, max_seqlen_q=int, split_size=int, unmerged=bool)
def decode(a: Arguments) -> Fields:
    fields = taken(a, "max_seqlen_q split_size unmerged")
    if not a.unmerged:
        return fields | {"attention": attention_inputs(a) | attention_results(a)}
    a.with_lse = True
    for name, one in attention_results(a).items():
        fields[f"split_{name}"] = Result((split_count(a), *one.shape), "float32", fill=one.fill)
    return fields | {"attention": attention_inputs(a)}


# The same calls, writing to the caller's tensor.
INTO = {
    each.name: Operation(each.function, ATTENTION + " out!", each.options, each.describe)
    for each in (OPERATIONS["attention"], OPERATIONS["decode"])
}


@operation("attention_merge", "outs lses")
def merge(a: Arguments) -> Fields:
    results = {"out": Result(a.outs.shape[1:], a.outs.dtype), "lse": Result(a.lses.shape[1:], "float32")}
    return taken(a, "outs lses") | results | {"count": 1, "stacked": True}


GEMM = "x w sizes offsets x_scale w_scale bias token_weights x_rows"


def rows_of(a: Arguments, name: str, rows: Array, columns: tuple[Any, ...]) -> Fields:
    """The output of this name, with 0 in the rows past the last group."""
    fills = has_older_bundle()
    dtype = "float32" if (a.x if name == "y" else a.y).dtype == "float32" else widened(a.w.dtype)
    result = Result((*rows.shape[:1], *columns), dtype, fill=0 if fills else None)
    return {name: result, "zero_rest": not fills}


@operation("grouped_gemm", GEMM, fast_accum=bool)
def grouped_gemm(a: Arguments) -> Fields:
    return taken(a, GEMM + " fast_accum") | rows_of(a, "y", a.x_rows or a.x, a.w.shape[1:2])


@operation("grouped_gemm", "y! y_rows " + GEMM, fast_accum=bool)
def grouped_gemm_add(a: Arguments) -> Fields:
    return taken(a, GEMM + " y y_rows fast_accum") | {"add": True}


@operation("grouped_gemm", "y w sizes offsets token_weights")
def grouped_gemm_dx(a: Arguments) -> Fields:
    return taken(a, "y w sizes offsets token_weights") | {"form": "MK_GEMM_DX"} | rows_of(a, "x", a.y, a.w.shape[2:])


@operation("grouped_gemm", "y x sizes offsets x_rows")
def grouped_gemm_dw(a: Arguments) -> Fields:
    groups = (a.sizes or a.offsets).shape[:1] if a.sizes or a.offsets else (1,)
    w = Result((*groups, *a.y.shape[1:], *a.x.shape[1:]), a.x.dtype)
    return taken(a, "y x sizes offsets x_rows") | {"form": "MK_GEMM_DW", "w": w}


@operation("grouped_gemm", "w! y x sizes", add=bool)
def grouped_gemm_dw_into(a: Arguments) -> Fields:
    return taken(a, "w y x sizes add") | {"form": "MK_GEMM_DW"}


@operation("grouped_gemm", "y! x w sizes")
def grouped_gemm_into(a: Arguments) -> Fields:
    return taken(a, "y x w sizes")


@operation("route", "experts weights", groups=int)
def route(a: Arguments) -> Fields:
    rows = (math.prod(a.experts.shape),)
    return taken(a, "experts weights groups") | {
        "offsets": Result((a.groups,), "int32"),
        "tokens": Result(rows, "int32", fill=0),
        "choices": Result(rows, "int32", fill=0),
        "token_weights": a.weights and Result(rows, "float32", fill=0),
    }


def thd(op: str, a: Arguments, names: str, **fields: Any) -> Fields:
    return {"op": f"MK_THD_{op}"} | taken(a, "cu_seqlens " + names) | fields


@operation("thd", "input cu_seqlens", part=int)
def thd_read_half(a: Arguments) -> Fields:
    shape = a.input.shape
    half = Result((*shape[:-3], *(rows // 2 for rows in shape[-3:-2]), *shape[-2:]), a.input.dtype, fill=0)
    return thd("READ_HALF", a, "input part", out=half)


@operation("thd", "lse! input_lse cu_seqlens")
def thd_correct_second_half_lse(a: Arguments) -> Fields:
    return thd("CORRECT_SECOND_HALF_LSE", a, "lse input_lse")


@operation("thd", "input_lse cu_seqlens", length=int)
def thd_read_second_half_lse(a: Arguments) -> Fields:
    length = math.prod(a.input_lse.shape[-1:]) // 2 if a.length is None else a.length
    return thd("READ_SECOND_HALF_LSE", a, "input_lse", lse=Result((*a.input_lse.shape[:-1], length), "float32"))


@operation("thd", "out! input lse input_lse cu_seqlens", part=int)
def thd_correct_out(a: Arguments) -> Fields:
    return thd("CORRECT_OUT", a, "out input lse input_lse part")


@operation("thd", "out! input cu_seqlens", first_half=int, second_half=int)
def thd_correct_grad(a: Arguments) -> Fields:
    return thd("CORRECT_GRAD", a, "out input first_half second_half")


@operation("thd", "cu_seqlens", rows=int, ranks=int, rank=int)
def thd_partition(a: Arguments) -> Fields:
    return thd("PARTITION", a, "ranks rank", out=Result((a.rows,), "int32", fill=0))


@operation("thd", "input cu_seqlens", ranks=int)
def thd_to_rank_order(a: Arguments) -> Fields:
    return thd("TO_RANK_ORDER", a, "input ranks", out=like(a.input, fill=0))


@operation("thd", "input cu_seqlens", ranks=int)
def thd_to_sequence_order(a: Arguments) -> Fields:
    return thd("TO_SEQUENCE_ORDER", a, "input ranks", out=like(a.input, fill=0))


@operation("thd", "cu_seqlens seqlens", ranks=int)
def thd_ring_spans(a: Arguments) -> Fields:
    return thd("RING_SPANS", a, "seqlens ranks", out=Result((a.ranks, 3, 2, *a.cu_seqlens.shape), "int32"))


@operation("thd", "out! input cu_seqlens seqlens")
def thd_copy_valid(a: Arguments) -> Fields:
    return thd("COPY_VALID", a, "out input seqlens")


@operation("thd", "out! lse! input input_lse cu_seqlens seqlens")
def thd_fold(a: Arguments) -> Fields:
    return thd("FOLD", a, "out lse input input_lse seqlens", prior=a.out, prior_lse=a.lse)


@operation("thd", "out! input cu_seqlens seqlens")
def thd_accumulate(a: Arguments) -> Fields:
    return thd("ACCUMULATE", a, "out input seqlens", prior=a.out)

"""Quantised weights, for every framework: packing them, quantising x, and the C calls of their products."""

from __future__ import annotations

from types import SimpleNamespace as Arguments
from typing import Any, Generic, NamedTuple

from moonkiln._descriptor import Array, Fields, Result
from moonkiln._framework import Framework, T
from moonkiln._library import API
from moonkiln._operations import FP8, GEMM, operation, taken, widened

BLOCK = 128
BYTES = ("int8", "float8_e8m0fnu", "float4_e2m1fn_x2")  # what checkpoints call the bytes that C takes as u8
PACKED_DEPTH = 64
# What a row of packed weights takes for each PACKED_DEPTH of them. Its factor adds 4.
STEP_BYTES = {"fp8": 68, "mxfp4": 34, "nvfp4": 36, "int4": 36, "int4_g32": 40}


def constant(kind: str, name: str) -> str:
    """MK_FORMAT_MXFP4 for the format "mxfp4"."""
    prefix = f"MK_{kind.upper()}_"
    names = [each.removeprefix(prefix).lower() for each in API.constants if each.startswith(prefix)]
    if name not in names:
        raise ValueError(f"{kind} is {name!r}; it must be one of {', '.join(names)}")
    return prefix + name.upper()


def as_bytes(array: Array | None) -> Array | None:
    if array and array.dtype in BYTES:
        array.dtype = "uint8"
    return array


@operation("quantize", "x", power_of_two=bool)
def quantize(a: Arguments) -> Fields:
    blocks = (*a.x.shape[:1], *((k + BLOCK - 1) // BLOCK for k in a.x.shape[1:2]))
    return taken(a, "x power_of_two") | {"codes": Result(a.x.shape, FP8), "scales": Result(blocks, "float32")}


def matrix_of(codes: Array, layout: str) -> tuple[Any, Any]:
    """N and K."""
    rows, last = (0, 0, *codes.shape)[-2:]
    if layout == "rows":
        return rows, last * {FP8: 1, "int32": 8}.get(codes.dtype, 2)
    return {"ggml": (rows, last // 17 * 32), "awq": (8 * last, rows)}.get(layout, (last, 8 * rows))


@operation("pack_weights", "codes scales zeros global_scale global_divisor", format=str, layout=str, group_size=int)
def pack_weights(a: Arguments) -> Fields:
    fields = {"format": constant("format", a.format), "layout": constant("layout", a.layout)}
    n, k = matrix_of(a.codes, a.layout)
    row_bytes = 4 + (k + PACKED_DEPTH - 1) // PACKED_DEPTH * STEP_BYTES.get(a.format, 0)
    return taken(a, "zeros global_scale global_divisor group_size") | {
        **fields,
        "codes": as_bytes(a.codes),
        "scales": as_bytes(a.scales),
        "packed": Result((*a.codes.shape[:1], n, row_bytes), "uint8"),
    }


def product_inputs(a: Arguments) -> Fields:
    return taken(a, GEMM) | {"format": constant("format", a.format), "w_scale": as_bytes(a.w_scale)}


@operation("grouped_gemm", GEMM, format=str)
def quantized_gemm(a: Arguments) -> Fields:
    y = Result((*(a.x_rows or a.x).shape[:1], *a.w.shape[1:2]), widened(a.x.dtype))
    return product_inputs(a) | {"y": y, "zero_rest": True}


@operation("grouped_gemm", "y! y_rows " + GEMM, format=str)
def quantized_gemm_add(a: Arguments) -> Fields:
    return product_inputs(a) | taken(a, "y y_rows") | {"add": True}


@operation("grouped_gemm", "y! " + GEMM, format=str, capacity=int)
def quantized_gemm_into(a: Arguments) -> Fields:
    return product_inputs(a) | taken(a, "y capacity")


class Quantized(NamedTuple):
    """Rows in block-scaled e4m3."""

    codes: Any  # [M, K]
    scales: Any  # float32 [M, ceil(K / 128)]


class Quantizing(Generic[T]):
    def __init__(self, framework: Framework[T]) -> None:
        self.framework = framework

    def quantize(self, x: T, *, power_of_two: bool = False) -> Quantized:
        """x [M, K] as grouped_gemm's x and x_scale for format="fp8_block".

        Each 128 columns of a row get the scale max(their largest size, 1e-4) / 448.

        Args:
            power_of_two: Round each scale up to one, as a checkpoint's scale_fmt = "ue8m0" asks.
        """
        return Quantized(*self.framework.run("quantize", {"x": x}, {"power_of_two": power_of_two}))

    def pack_weights(
        self,
        codes: T,
        scales: T | None = None,
        *,
        format: str,
        layout: str = "rows",
        zeros: T | None = None,
        group_size: int = 0,
        global_scale: T | None = None,
        global_divisor: T | None = None,
    ) -> T:
        """A checkpoint's G matrices [N, K] as one uint8 tensor, which grouped_gemm and moe take with the same format.

        Call it at load time, and do not store the result: another version may pack otherwise.

        Args:
            codes, scales, zeros: As the layout stores them, each with the experts along its first axis.
            format: fp8, mxfp4, nvfp4, int4, or int4_g32 if 64 does not divide group_size.
            layout: rows, as Transformers, ModelOpt and compressed-tensors have it; ggml, gptq, gptq_v2 or awq.
            group_size: For int4: the weights that share a scale.
            global_scale, global_divisor: [G], or [G, P] for P equal runs of rows: multiplies the weights, or divides.
        """
        arrays: dict[str, Any] = {"codes": codes, "scales": scales, "zeros": zeros}
        arrays |= {"global_scale": global_scale, "global_divisor": global_divisor}
        if format == "mxfp4" and getattr(codes, "ndim", 0) == 4:  # gpt-oss's blocks
            groups, n, blocks, block_bytes = arrays["codes"].shape
            arrays["codes"] = arrays["codes"].reshape(groups, n, blocks * block_bytes)
        for name in ("global_scale", "global_divisor"):
            if getattr(arrays[name], "ndim", 0) == 1:
                arrays[name] = arrays[name][:, None]
        options = {"format": format, "layout": layout, "group_size": group_size}
        return self.framework.run("pack_weights", arrays, options)[0]

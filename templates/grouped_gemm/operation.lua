--- grouped_gemm: its parameters, and the kernels for one choice of them.
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local formats = require("templates.grouped_gemm.formats")
local forms = require("templates.grouped_gemm.forms")
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")
local portable = require("templates.shared.portable")
local route = require("templates.grouped_gemm.route")
local thin = require("templates.grouped_gemm.thin")

local FAMILIES = {
  mma = require("templates.grouped_gemm.mma"),
  wgmma = require("templates.grouped_gemm.wgmma"),
  tcgen05 = require("templates.grouped_gemm.tcgen05"),
}

local TILE_N, DECODE_TILE_M, THIN_WARPS = 128, 64, 8

---@param variant Variant
---@param k table the kernel
---@param tile_m integer
---@return string
local function name_of(variant, k, tile_m)
  return naming.kernel(
    tile_m == thin.TILE_M and k or variant,
    "grouped_gemm",
    variant.form ~= "forward" and variant.form,
    variant.dtype.name,
    variant.format,
    k.fast_accum and "fast",
    k.f32_out and "f32out",
    variant.n and "n" .. variant.n,
    variant.k and "k" .. variant.k,
    ("%dx%d"):format(tile_m, k.tile_n)
  )
end

---@param variant Variant
---@param tile_m integer?
---@return table kernel
local function product(variant, tile_m)
  local family, form, is_fp8 = FAMILIES[variant.family], forms[variant.form], variant.dtype.bytes == 1
  if is_fp8 and variant.form ~= "forward" then
    fault.raise("form = %s takes no e4m3; legal values of dtype: bf16, f16", variant.form)
  end
  if (variant.f32_in or variant.f32_out) and variant.format then
    fault.raise("format = %s takes neither f32_in nor f32_out", variant.format)
  elseif variant.f32_in and (is_fp8 or variant.form == "dw") then
    fault.raise("f32_in takes neither e4m3 nor form = dw")
  end
  local is_thin = tile_m == thin.TILE_M
  if is_thin and (is_fp8 or variant.format or variant.form ~= "forward") then
    fault.raise("tile_m = %d takes only plain bf16 or f16 weights, and form = forward", tile_m)
  end
  local narrow_dtype = is_fp8 and dtype.find("bf16") or variant.dtype
  local scaled_tile_m = variant.format == "fp8_block" and family.BLOCK_SCALED_TILE_M
  local k = {
    template = "grouped_gemm/" .. (is_thin and "thin" or variant.family),
    params = "mk_grouped_gemm_params",
    dtype = variant.dtype,
    out_dtype = variant.f32_out and dtype.find("f32") or narrow_dtype,
    bias_dtype = narrow_dtype,
    f32_out = variant.f32_out or false,
    form = form,
    format = formats.of(variant),
    scaled = is_fp8,
    fast_accum = is_fp8 and variant.family == "wgmma" and variant.fast_accum, -- elsewhere sums are f32 at no cost
    pairs_split = "columns",
    tile_m = tile_m or scaled_tile_m or family.TILE_M,
    tile_n = TILE_N,
    tile_k = layout.PANEL_WIDTH // variant.dtype.bytes,
    fixed = { rows = variant[form.rows], columns = variant[form.columns], depth = variant[form.depth] },
  }
  if is_thin then
    thin.configure(k, THIN_WARPS)
    k.blocks_per_sm = 2 -- a dense model decodes a tenth faster than with a third block
  else
    family.configure(k, variant)
  end
  k.shared_bytes = k.memory.size
  k.name = name_of(variant, k, k.tile_m)
  k.aliases = k.tile_m == scaled_tile_m and { name_of(variant, k, family.TILE_M) } or nil
  k.traits = {
    dtype = k.dtype,
    form = form,
    fast_accum = k.fast_accum,
    tile_m = k.tile_m,
    tile_n = k.tile_n,
    n = variant.n,
    k = variant.k,
    speed = k.speed,
    format = k.format,
    f32_out = k.f32_out,
  }
  return k
end

---@return table kernel
local function rounding()
  return portable.kernel({
    name = "gemm_round",
    role = "gemm_round",
    template = "grouped_gemm/round",
    params = "mk_gemm_round_params",
    threads = 256,
    blocks_per_sm = 6,
  })
end

--- Quantised weights are mostly for decoding, so unless the manifest chooses a tile they get a short one too.
---@param variant Variant
---@return table[]
local function kernels(variant)
  local k = product(variant, variant.tile_m)
  local list = { k, route.kernel(), k.format and formats.helper(k.format) or nil }
  list[#list + 1] = k.format and not variant.tile_m and product(variant, DECODE_TILE_M) or nil
  list[#list + 1] = variant.f32_in and rounding() or nil
  return list
end

return {
  summary = "a matrix product for each group of rows, as in mixture-of-experts layers, and its gradients",
  families = { "wgmma", "mma", "tcgen05" },
  covers = {
    tcgen05 = function(variant)
      return not (variant.format or variant.f32_out or variant.tile_m == thin.TILE_M)
    end,
  },
  parameters = {
    { name = "dtype", kind = "dtype", values = { "bf16", "f16", "e4m3" }, about = "of x, and of plain w" },
    {
      name = "form",
      kind = "choice",
      values = { "forward", "dx", "dw" },
      default = "forward",
      about = "the product, or one of its gradients",
    },
    { name = "fast_accum", kind = "boolean", default = false, about = "keep e4m3 sums in the tensor cores" },
    { name = "n", kind = "integer", min = 1, max = 1 << 30, optional = true, about = "serve this N alone" },
    { name = "k", kind = "integer", min = 1, max = 1 << 30, optional = true, about = "serve this K alone" },
    {
      name = "tile_m",
      kind = "integer",
      values = { thin.TILE_M, 64, 128, 192, 256 },
      optional = true,
      about = "the most rows in a tile; 64 suits groups of few rows, and 8 a single token",
    },
    formats.PARAMETER,
    { name = "f32_in", kind = "boolean", optional = true, about = "also take f32 rows, which are rounded first" },
    { name = "f32_out", kind = "boolean", optional = true, about = "store the results, or add them, in f32" },
  },
  kernels = kernels,
}

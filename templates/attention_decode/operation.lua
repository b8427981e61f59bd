--- attention_decode: its parameters, and the kernels for one choice of them.
local arch = require("gen.arch")
local fault = require("gen.fault")
local features = require("templates.attention.features")
local formats = require("templates.caches.formats")
local naming = require("templates.shared.naming")
local parameters = require("templates.attention.parameters")
local tables = require("gen.tables")

local FAMILIES = {
  mma = require("templates.attention_decode.mma"),
  tcgen05 = require("templates.attention_decode.tcgen05"),
}

local PORTABLE = arch.parse("portable")
-- Launch gaps are a good part of a decode step, and only code built for Hopper can overlap them.
local HOPPER_CODE = { arch.parse("sm_90a").gencode.mma[1] }

---@param role string
---@param template string
---@param params string
---@return table kernel
local function helper(role, template, params)
  return {
    name = role .. "_mma_portable",
    role = role,
    arch = PORTABLE,
    family = "mma",
    extra_gencode = HOPPER_CODE,
    template = "attention_decode/" .. template,
    params = params,
    threads = 128,
    blocks_per_sm = 7, -- so few registers that a block can wait beside two of the main kernel
    shared_bytes = 0,
  }
end

--- The 16-bit type in which products are made. Queries and output are converted on their way in and out.
---@param variant Variant
---@return Dtype
local function product_dtype(variant)
  local q, kv = variant.q_dtype, variant.kv_dtype
  if kv.bytes == 4 then
    fault.raise("the cache cannot be f32; set kv_dtype to bf16, f16 or e4m3")
  elseif q.bytes == 2 and kv.bytes == 2 and q ~= kv then
    fault.raise("q_dtype = %s needs kv_dtype = %s or e4m3, not %s", q.name, q.name, kv.name)
  end
  for _, candidate in ipairs({ q, kv, variant.out_dtype }) do
    if candidate.bytes == 2 then
      return candidate
    end
  end
  return assert(require("gen.dtype").find("bf16"))
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  local k = {
    template = "attention_decode/" .. variant.family,
    params = "mk_attention_decode_params",
    dtype = product_dtype(variant),
    kv_dtype = variant.kv_dtype,
    features = features.ALL, -- memory bounds these kernels, so they can afford to ask each call
    extra_gencode = variant.arch == PORTABLE and HOPPER_CODE or nil,
  }
  k.k_format, k.v_format = formats.of(variant, k.kv_dtype)
  FAMILIES[variant.family].configure(k, variant)
  local cache = k.kv_dtype.bytes == 1 and "e4m3" or formats.label(k.k_format, k.v_format)
  k.name = naming.kernel(variant, "attention_decode", "d" .. k.qk_dim, k.dtype.name, cache)
  k.shared_bytes = k.memory.size
  k.traits = {
    head_dim = k.qk_dim,
    v_head_dim = k.v_dim,
    dtype = k.dtype,
    kv_dtype = k.kv_dtype,
    tile_m = k.tile_m,
    tile_n = k.tile_n,
    k_format = k.k_format or nil,
    v_format = k.v_format or nil,
  }
  return {
    k,
    helper("decode_combine", "combine", "mk_attention_decode_params"),
    helper("attention_merge", "merge", "mk_attention_merge_params"),
  }
end

---@param variant Variant
---@return Dtype
local function common_dtype(variant)
  return variant.dtype
end

return {
  summary = "attention of a few new tokens over a contiguous or paged cache, and the merge of partial results",
  families = { "mma", "tcgen05" },
  covers = { tcgen05 = FAMILIES.tcgen05.covers },
  parameters = tables.join({
    parameters.head_dim(576, "the largest head dim served; over 512, v is the first 512 columns of k (MLA)"),
    { name = "dtype", kind = "dtype", default = "bf16", about = "what q_dtype and kv_dtype default to" },
    { name = "q_dtype", kind = "dtype", default = common_dtype, about = "of q" },
    {
      name = "kv_dtype",
      kind = "dtype",
      values = { "bf16", "f16", "e4m3" },
      default = common_dtype,
      about = "of k and v",
    },
    parameters.out_dtype("of out"),
  }, formats.PARAMETERS),
  kernels = kernels,
}

--- gated_delta: its parameters, and the kernels for one choice of them.
local arch = require("gen.arch")
local hopper_code = require("templates.shared.hopper_code")
local memories = require("templates.gated_delta.memories")
local naming = require("templates.shared.naming")

local PORTABLE = arch.find("portable")

---@param name string
---@return table trait one of the enums in select.h
local function constant(name)
  return { name = name, enum = "MKI_DELTA_" .. name:upper() }
end

---@class DeltaKernel What tells one of a variant's kernels from the others.
---@field template string
---@field step string? what it does, if it is a helper
---@field family string? if not the variant's
---@field arch Arch? likewise
---@field threads integer?

---@param variant Variant
---@param spec DeltaKernel
---@return table kernel
local function kernel(variant, spec)
  local is_conv, by_channel = variant.form == "conv", variant.gate == "channel"
  local k = {
    template = "gated_delta/" .. spec.template,
    role = spec.step and "delta_helper",
    params = is_conv and "mk_causal_conv_params" or "mk_gated_delta_params",
    family = spec.family or variant.family,
    arch = spec.arch or variant.arch,
    threads = spec.threads or 128,
    blocks_per_sm = 4,
    shared_bytes = 0,
    dtype = variant.dtype,
  }
  if not is_conv then -- one convolution serves every head dim and gate
    k.head_dim, k.by_channel, k.record = variant.head_dim, by_channel, memories.record(variant.head_dim, by_channel)
  end
  k.extra_gencode = k.arch == PORTABLE and hopper_code or nil
  if spec.step then
    k.traits = { dtype = k.dtype, step = constant(spec.step), record_bytes = k.record.size }
  else
    k.traits = { dtype = k.dtype, form = constant(variant.form) }
  end
  if is_conv then
    k.name = naming.kernel(k, "causal_conv", k.dtype.name)
  else
    k.name = naming.kernel(
      k,
      "gated_delta",
      spec.step or variant.form,
      "d" .. k.head_dim,
      k.dtype.name,
      by_channel and "channel"
    )
    k.traits.head_dim, k.traits.by_channel = k.head_dim, by_channel
  end
  return k
end

---@param variant Variant
---@return table kernel
local function prepare(variant)
  local spec = { template = "prepare", step = "prepare", family = "mma", arch = PORTABLE }
  return memories.prepare(kernel(variant, spec))
end

---@type table<string, fun(variant: Variant): table[]>
local FORMS = {}

function FORMS.forward(variant)
  return { memories.scan(kernel(variant, { template = "scan" }), true), prepare(variant) }
end

function FORMS.backward(variant)
  local gradients = { template = "gradients", step = "gradients", family = "mma", threads = 256 }
  return {
    memories.scan(kernel(variant, { template = "reverse" }), true),
    prepare(variant),
    memories.scan(kernel(variant, { template = "scan", step = "replay" }), false),
    memories.gradients(kernel(variant, gradients)),
  }
end

function FORMS.decode(variant)
  local k = kernel(variant, { template = "decode", family = "mma", arch = PORTABLE })
  k.lanes_across = k.by_channel and 4 or 8 -- a warp that takes whole lines is faster, but needs more registers
  k.threads, k.blocks_per_sm = 512 // k.lanes_across, 2
  return { k }
end

function FORMS.conv(variant)
  return { kernel(variant, { template = "conv", family = "mma", arch = PORTABLE }) }
end

return {
  summary = "linear attention by the gated delta rule or KDA, its gradients, and the short convolution before it",
  families = { "wgmma", "mma" },
  parameters = {
    { name = "head_dim", kind = "choice", values = { 64, 128 }, default = 128, about = "of q and k" },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, default = "bf16", about = "of q, k and v" },
    {
      name = "gate",
      kind = "choice",
      values = { "head", "channel" },
      default = "head",
      about = "what has a decay of its own; channel is KDA",
    },
    {
      name = "form",
      kind = "choice",
      values = { "forward", "backward", "decode", "conv" },
      default = "forward",
      about = "the call to serve; conv depends on dtype alone",
    },
  },
  kernels = function(variant)
    return FORMS[variant.form](variant)
  end,
}

--- What sparse attention and its backward have in common: their parameters, and the start of a kernel's description.
local attention_parameters = require("templates.attention.parameters")
local fault = require("gen.fault")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")
local mla = require("templates.attention_forward.mla")
local naming = require("templates.shared.naming")
local tables = require("gen.tables")

local common = {}

local PLAIN = { name = "plain", enum = "MK_CACHE_PLAIN" }

---@class SparseKernel
---@field head_dim integer
---@field v_head_dim integer
---@field dtype Dtype
---@field format CacheFormat|false
---@field v_in_k boolean
---@field tile_m integer query heads
---@field tile_n integer keys
---@field memory Layout
---@field [string] any

common.FORMAT = formats.parameter("k_format", "how the cache is stored")
common.FORMAT.values = tables.map(common.FORMAT.values, function(name)
  local format = formats.find(name --[[@as string]])
  return (not format or format.columns) and name or nil
end)

---@return Parameter[]
function common.parameters()
  return {
    attention_parameters.head_dim(mla.LATENT + mla.ROPE, "of q and k"),
    attention_parameters.v_head_dim(mla.LATENT, "of v and out; by default head_dim, up to 512"),
    {
      name = "dtype",
      kind = "dtype",
      values = { "bf16", "f16" },
      default = "bf16",
      about = "of q, and of a plain cache",
    },
    {
      name = "v_in_k",
      kind = "boolean",
      default = function(variant)
        return variant.head_dim >= mla.LATENT and variant.v_head_dim == mla.LATENT
      end,
      about = "calls have no v, and take the first columns of k; by default from head_dim 512 up (MLA)",
    },
  }
end

---@param variant Variant
---@param family string
---@param tile_m integer
---@param tile_n integer
---@return SparseKernel
function common.kernel(variant, family, tile_m, tile_n)
  local widest = math.min(variant.head_dim, mla.LATENT)
  if variant.v_in_k and variant.v_head_dim ~= widest then
    fault.raise("v_head_dim = %d does not go with v_in_k; legal values: %d", variant.v_head_dim, widest)
  end
  local k = { family = family, arch = variant.arch, tile_m = tile_m, tile_n = tile_n, memory = layout.new() }
  k.format, k.traits = formats.find(variant.k_format), { tile_m = tile_m, tile_n = tile_n }
  k.traits.k_format = k.format or PLAIN
  for name in ("head_dim v_head_dim dtype v_in_k"):gmatch("%S+") do
    k[name], k.traits[name] = variant[name], variant[name]
  end
  local dims = ("d%d%s"):format(k.head_dim, k.v_in_k and "" or "v" .. k.v_head_dim)
  k.name = naming.kernel(k, variant.op, dims, k.dtype.name, k.format and k.format.name)
  return k
end

return common

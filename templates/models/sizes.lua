-- The sizes of a section's attention heads and of its experts.

local fault = require("gen.fault")

---@class Heads
---@field head_dim integer
---@field v_head_dim integer
---@field latent { rank: integer, rope: integer }? The compressed cache of multi-head latent attention.

---@class Experts
---@field count integer
---@field width integer
---@field inner integer
---@field gated boolean The first projection has a gate beside it.
---@field activation string? As moe names it, if moe has it.
---@field transposed boolean Their checkpoints store each matrix as [in, out].

---@class LinearHeads Those of the layers that follow the gated delta rule.
---@field head_dim integer
---@field by_channel boolean Each channel has a gate, as in KDA.

local sizes = {}

---@param list integer[] As `Section:sizes` gives it: a single value stands for every layer.
---@param layer integer
---@return integer
local function at(list, layer)
  return list[math.min(layer, #list)]
end

---@param section Section
---@return integer[] head_dims
local function divide_width(section)
  local widths, heads, path = section:sizes("width"), section:sizes("heads"), section:path("head_dim")
  local widens = section:is_set("widens")
  if not (widths[1] and heads[1]) then
    local missing = section:path(widths[1] and "num_attention_heads" or "hidden_size")
    fault.raise("cannot tell the head dim: there is neither %s nor %s", path, missing)
  elseif #heads > 1 and #widths ~= #heads and not widens then
    fault.raise("cannot tell %s: there are %d counts of heads, but not as many widths", path, #heads)
  end
  local head_dims = {}
  for stage = 1, math.max(#widths, #heads) do
    local width, count = widens and widths[1] << (stage - 1) or at(widths, stage), at(heads, stage)
    if width % count ~= 0 then
      fault.raise("cannot tell %s: %d heads do not divide a width of %d", path, count, width)
    end
    head_dims[stage] = width // count
  end
  return head_dims
end

---@param section Section
---@return Heads[] heads At least one.
function sizes.heads(section)
  local plain, rope = section:sizes("plain_dim")[1], section:sizes("rotary_dim", 0)[1]
  local head_dims = plain and rope and { plain + rope } or section:sizes("head_dim")
  local rank, v_head_dims, heads = section:sizes("latent_rank")[1], section:sizes("v_head_dim"), {}
  for layer, head_dim in ipairs(head_dims[1] and head_dims or divide_width(section)) do
    local latent = rank and rope and { rank = rank, rope = rope }
    heads[layer] = { head_dim = head_dim, v_head_dim = at(v_head_dims, layer) or head_dim, latent = latent }
  end
  return heads
end

local GATED = { silu = "swiglu", swish = "swiglu", gelu_pytorch_tanh = "geglu", gelu_new = "geglu" }
local UNGATED = { relu2 = "relu2" }

---@param section Section
---@return string?
local function activation_of(section)
  local known = section:is_set("ungated") and UNGATED or GATED
  return section:value("expert_activation") or known[section:value("activation") or "silu"]
end

---@param section Section
---@return Experts[]
function sizes.experts(section)
  local count = math.max(0, table.unpack(section:sizes("experts", 0)))
  if count < 2 or (section:value("has_experts") ~= nil and not section:is_set("has_experts")) then
    return {}
  end
  local widths, inners, experts = section:sizes("expert_width"), section:sizes("expert_inner"), {}
  if not (widths[1] and inners[1]) then
    fault.raise("cannot tell the experts' sizes without %s and intermediate_size", section:path("hidden_size"))
  end
  for layer, inner in ipairs(inners) do
    experts[layer] = {
      count = count,
      width = at(widths, layer),
      inner = inner,
      gated = not section:is_set("ungated"),
      activation = activation_of(section),
      transposed = section:is_set("transposed_experts"),
    }
  end
  return experts
end

---@param section Section
---@return LinearHeads?
function sizes.linear_heads(section)
  local kda = section:value("kda")
  local kda_dim = type(kda) == "table" and math.tointeger(tonumber(kda.head_dim) or 0.5) or section:sizes("kda_dim")[1]
  local head_dim = kda_dim or section:sizes("delta_dim")[1]
  return head_dim and { head_dim = head_dim, by_channel = kda_dim ~= nil }
end

return sizes

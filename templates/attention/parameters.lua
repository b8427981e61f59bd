--- Manifest parameters that the attention operations declare alike.
local attention_parameters = {}

---@param most integer
---@param about string
---@return Parameter
function attention_parameters.head_dim(most, about)
  return { name = "head_dim", kind = "integer", min = 8, max = most, multiple_of = 8, about = about }
end

---@param most integer
---@param about string
---@return Parameter
function attention_parameters.v_head_dim(most, about)
  local parameter = attention_parameters.head_dim(most, about)
  parameter.name = "v_head_dim"
  parameter.default = function(variant)
    return math.min(variant.head_dim, most)
  end
  return parameter
end

---@param about string
---@return Parameter
function attention_parameters.out_dtype(about)
  return {
    name = "out_dtype",
    kind = "dtype",
    values = { "bf16", "f16", "f32" },
    default = function(variant)
      return variant.q_dtype.bytes == 1 and "bf16" or variant.q_dtype
    end,
    about = about,
  }
end

--- Off unless it is asked for.
---@param name string
---@param about string
---@return Parameter
function attention_parameters.flag(name, about)
  return { name = name, kind = "boolean", default = false, about = about }
end

return attention_parameters

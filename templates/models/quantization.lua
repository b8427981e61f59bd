-- Reads a config's quantization_config: the format of its experts' weights.

local fault = require("gen.fault")
local json = require("gen.json")
local tables = require("gen.tables")

local quantization = {}

---@param group_size any Absent or negative if a whole row is one group.
---@return string?
local function int4(group_size)
  local size = math.max(tonumber(group_size) or 0, 0)
  return size % 64 == 0 and "int4" or size % 32 == 0 and "int4_g32" or nil
end

---@param block any The rows and columns that share a scale, if it is a list.
---@return string?
local function fp8(block)
  if type(block) ~= "table" or not block[1] then
    return "fp8"
  end
  return block[1] == 128 and block[2] == 128 and "fp8_block" or nil
end

---@param config table
---@return string?
local function groups_of_int4(config)
  return (config.bits or config.w_bit) == 4 and config.desc_act ~= true and int4(config.group_size or 128) or nil
end

---@param weights table One scheme of compressed-tensors.
---@return string?
local function compressed(weights)
  if weights.type == "float" and weights.num_bits == 8 then
    return weights.strategy ~= "group" and fp8(weights.block_structure) or nil
  elseif weights.type == "float" and weights.num_bits == 4 then
    return ({ [16] = "nvfp4", [32] = "mxfp4" })[weights.group_size]
  end
  return weights.num_bits == 4 and weights.actorder ~= "group" and int4(weights.group_size) or nil
end

---@type table<string, fun(config: table, model: table): string?>
local METHODS = { gptq = groups_of_int4, awq = groups_of_int4, ["auto-round"] = groups_of_int4 }

function METHODS.fp8(config, model)
  return model.expert_dtype == "fp4" and "mxfp4" or fp8(config.weight_block_size)
end

function METHODS.modelopt(config)
  return ({ NVFP4 = "nvfp4", FP8 = "fp8" })[config.quant_algo]
end

METHODS["compressed-tensors"] = function(config)
  local groups = json.is_object(config.config_groups) and config.config_groups or {}
  local found = tables.distinct(tables.map(tables.sorted_keys(groups), function(name)
    local weights = json.is_object(groups[name]) and groups[name].weights or {}
    return json.is_object(weights) and compressed(weights --[[@as table]]) or "other"
  end))
  return #found == 1 and found[1] ~= "other" and found[1] or nil
end

local NAMED_BY_METHOD = { mxfp4 = "mxfp4", nvfp4 = "nvfp4", fbgemm_fp8 = "fp8" }

---@param section Section
---@param notes string[]
---@return string? format Nil if the weights are plain, or in no format of ours.
function quantization.format(section, notes)
  local config = section.fields.quantization_config
  if not json.is_object(config) then
    return section.outer and quantization.format(section.outer, notes)
  end
  local method = config.quant_method or "unnamed"
  local format = NAMED_BY_METHOD[method] or METHODS[method] and METHODS[method](config, section.fields)
  if not format then
    local note = "experts quantized by this scheme of %s are not served; the kernels take them in 16 bits"
    notes[#notes + 1] = note:format(fault.show(method))
  end
  return format
end

return quantization

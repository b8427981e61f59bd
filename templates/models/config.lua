-- Reads a model's config.json: what the model computes, in terms that know no operation.

local Section = require("templates.models.section")
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local json = require("gen.json")
local keys = require("templates.models.keys")
local quantization = require("templates.models.quantization")
local sizes = require("templates.models.sizes")
local tables = require("gen.tables")
local unread = require("templates.models.unread")

---@class Tower: Heads The layers of one size in one transformer of a model, such as its text or its vision part.
---@field name string
---@field dtype string
---@field features ModelFeature[] Each is also a boolean field, named as its parameter.
---@field sinks boolean
---@field dropout boolean Training drops some of attention's weights.
---@field generates boolean It decodes token by token.
---@field experts Experts?
---@field format string? Of the experts' weights.
---@field linear LinearHeads?
---@field sparse boolean? Each token attends to a list of keys.
---@field index_heads integer? Of the indexer that chooses each token's keys.

---@class Model
---@field towers Tower[]
---@field notes string[] What could not be told.

local model = {}

local MAX_DEPTH = 4
local MOST_KEYS_NAMED = 24
local NOT_PARTS = tables.join(keys.GROUPS, keys.FOREIGN, { keys.LAYER_OVERRIDES })

---@param section Section
---@param notes string[]
---@return string
local function dtype_of(section, notes)
  local given = section:inherited("dtype")
  local found = given and dtype.find(given)
  if found and found.bytes == 2 then
    return found.name
  end
  local cause = given and ("no kernel computes in the config's dtype, %s"):format(fault.show(given))
  notes[#notes + 1] = (cause or "the config names no dtype") .. "; using bf16, unless --dtype names another"
  return "bf16"
end

---In doubt it does, as a spare kernel costs less than a missing one.
---@param section Section
---@return boolean
local function generates(section)
  if keys.matches(section:path(section.prefix), keys.ENCODER_PATHS) and not section.name:find("decoder[%w_]*$") then
    return false
  end
  local has_no_tokens = section:value("continuous_input") and not section:value("vocabulary")
  return section:is_set("decoder") or section.prefix == "decoder_" or not (section:is_set("encoder") or has_no_tokens)
end

---@param section Section
---@param heads Heads
---@param dtype_name string
---@return Tower
local function tower_of(section, heads, dtype_name)
  local tower = tables.copy(heads) --[[@as Tower]]
  tower.name, tower.dtype, tower.features = section.name, dtype_name, {}
  tower.sinks, tower.generates = section:is_set("sinks"), generates(section)
  tower.dropout = (tonumber((section:value("dropout"))) or 0) > 0
  for _, feature in ipairs(keys.FEATURES) do
    local is_used = section:is_set(feature.quantity)
    tower[feature.parameter] = tower[feature.parameter] or is_used
    tower.features[#tower.features + 1] = is_used and feature or nil
  end
  return tower
end

---@param section Section
---@param chosen_dtype string?
---@param notes string[]
---@return Tower[]
local function towers_of(section, chosen_dtype, notes)
  local heads = sizes.heads(section)
  local problem, experts = fault.catch(sizes.experts, section)
  notes[#notes + 1] = problem and problem.message .. "; the experts get no kernels"
  notes[#notes + 1] = section.note
  local towers, dtype_name = {}, chosen_dtype or dtype_of(section, notes)
  local format = experts and experts[1] and quantization.format(section, notes)
  for index = 1, math.max(#heads, #(experts or {})) do
    towers[index] = tower_of(section, heads[math.min(index, #heads)], dtype_name)
    towers[index].experts, towers[index].format = experts and experts[index], format
  end
  towers[1].linear = sizes.linear_heads(section)
  towers[1].sparse = section:is_set("sparse")
  towers[1].index_heads = towers[1].sparse and section:sizes("index_heads", 0)[1] or nil
  for _, feature in ipairs(towers[1].features) do
    notes[#notes + 1] = feature.note
  end
  return towers
end

---@param section Section
---@param depth integer
---@param claimed table<string, boolean> Gains the paths of the keys that are read.
---@return Section[] kinds Of layer, in this object and those inside it.
local function find_layers(section, depth, claimed)
  local fields, nested = section.fields, {}
  for _, key in ipairs(depth < MAX_DEPTH and tables.sorted_keys(fields) or {}) do
    if json.is_object(fields[key]) and key:match("^[%w_]+$") and not tables.index_of(NOT_PARTS, key) then
      nested = tables.join(nested, find_layers(Section.new(fields[key], key, section), depth + 1, claimed))
    end
  end
  local own = section:special_layers()
  local is_expected = section.name:match("text_config$")
    or section.name:match("vision_config$")
    or (depth == 1 and #nested == 0)
  if section:value("heads") or section:value("head_dim") or (is_expected and #own == 0) then
    table.insert(own, 1, section)
  end
  for _, layers in ipairs(own) do
    layers:claim_keys(claimed)
  end
  return tables.join(json.is_object(fields.text_config) and {} or own, nested) -- That one replaces those around it.
end

---@param root table
---@param claimed table<string, boolean>
---@return string[] notes
local function remarks_on(root, claimed)
  local notes, paths = {}, unread(root, "", claimed)
  if paths[1] then
    local named = table.concat(paths, ", ", 1, math.min(#paths, MOST_KEYS_NAMED))
    local rest = #paths > MOST_KEYS_NAMED and (" and %d more"):format(#paths - MOST_KEYS_NAMED) or ""
    notes[#notes + 1] = "these keys are not read, and may call for other kernels: " .. named .. rest
  end
  return notes
end

---@param path string A config.json.
---@param chosen_dtype string? In place of the config's.
---@return Model
function model.read(path, chosen_dtype)
  local root, claimed, towers, notes, problems = json.read(path), {}, {}, {}, {}
  for _, section in ipairs(find_layers(Section.new(root), 1, claimed)) do
    local problem, found = fault.catch(towers_of, section, chosen_dtype, notes)
    towers, problems[#problems + 1] = tables.join(towers, found or {}), problem and problem.message
    notes[#notes + 1] = problem and problem.message .. "; that part gets no kernels"
  end
  local remarks = remarks_on(root, claimed)
  if #towers == 0 then
    fault.raise_at(
      path,
      "%s",
      table.concat(tables.join({ problems[1] or "describes no transformer" }, remarks), "\n  ")
    )
  end
  return { towers = towers, notes = tables.join(notes, remarks) }
end

return model

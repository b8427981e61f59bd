--- Attention's features: each file in features/ changes the logits in one way. Manifest keys, kernel names, traits,
--- dispatch and the kernels' code all follow from it; docs/features.md tells how to add one.
local assets = require("gen.assets")
local parameters = require("templates.attention.parameters")
local tables = require("gen.tables")

---@class Feature
---@field name string its manifest key, its trait and its word in kernel names
---@field about string
---@field order integer features apply from the lowest up
---@field reads "score"|"place"|"tensor" the most that it needs for a logit; each takes more registers than the last
---@field wanted string C over the descriptor `d`: whether a call uses it
---@field active string the same over the kernel's problem `p`
---@field score string C over `p`, the logit's place `at`, and `s` and `scale`, whose product is the logit so far
---@field scale string? C over `p`: what turns `score` into the new logit; by default 1
---@field derivative string? C over `y`, the value of `score`: of the new logit by the old one; by default 1
---@field switch { name: string, test: string }? a bool for `score` that is tested once, outside the loop over logits
---@field definitions string? C functions that `score` calls
---@field trial { about: string, set: string }? lets shapes of `explain` and `tune` use it; `set` fills descriptor `a`

local features = {}

local READS = { "score", "place", "tensor" }

---@type Feature[] in order
features.ALL = tables.map(assets.list("templates/attention/features/"), function(path)
  return require((path:gsub("%.lua$", ""):gsub("/", ".")))
end)
table.sort(features.ALL, function(a, b)
  return a.order < b.order
end)

---@return Parameter[] flags one for each feature
function features.parameters()
  return tables.map(features.ALL, function(feature)
    return parameters.flag(feature.name, feature.about)
  end)
end

---@param variant table<string, any> or a shape
---@return Feature[] those that it asks for
function features.of(variant)
  return tables.map(features.ALL, function(feature)
    return variant[feature.name] and feature or nil
  end)
end

--- Whether any of these features reads this much, or more.
---@param list Feature[]
---@param what "score"|"place"|"tensor"
---@return boolean
function features.read(list, what)
  for _, feature in ipairs(list) do
    if tables.index_of(READS, feature.reads) >= tables.index_of(READS, what) then
      return true
    end
  end
  return false
end

---@param list Feature[]
---@return integer set with a bit for each, as host code has it
function features.set(list)
  local set = 0
  for _, feature in ipairs(list) do
    set = set | 1 << tables.index_of(features.ALL, feature) - 1
  end
  return set
end

---@param list Feature[]
---@return string|false part of a kernel's name
function features.label(list)
  return #list > 0 and table.concat(tables.names(list), "_")
end

---@param list Feature[]
---@param traits table<string, any>
---@return table<string, any> traits with one more for each of these features
function features.with_traits(list, traits)
  for _, feature in ipairs(list) do
    traits[feature.name] = true
  end
  return traits
end

---@return string fields for a traits struct
function features.trait_fields()
  return table.concat(tables.names(features.ALL), ", ")
end

return features

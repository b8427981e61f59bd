--- Attention's features: each file in features/ changes the logits or the weights. Manifest keys, kernel names, traits,
--- dispatch and the kernels' code all follow from it. A user's pattern gives features too: see patterns/.
local assets = require("gen.assets")
local parameters = require("templates.attention.parameters")
local pattern = require("templates.attention.patterns.pattern")
local tables = require("gen.tables")

---@class Feature
---@field name string its manifest key, its trait and its word in kernel names
---@field pattern Pattern? that it comes from; it then has no key, nothing for the host to do, and always applies
---@field about string?
---@field order number features apply from the lowest up
---@field reads "score"|"place"|"tensor" the most that it needs for a logit; each takes more registers than the last
---@field reads_by_key "score"|"place"|"tensor"|nil the same along one query, as forward goes, if that is less
---@field fields string? C that declares what it adds to the kernel's problem `p`
---@field take string? the body of a C function that checks its part of the descriptor `d`, and fills those fields
---@field wanted string? C over `d`: whether a call uses it
---@field active string? the same over `p`
---@field score string? C over `p`, the logit's place `at`, and `s` and `scale`, whose product is the logit so far
---@field of_head string? C over `p`, `batch` and `head`: a number that `score` gets, which a kernel may look up early
---@field scale string? C over `p`: what turns `score` into the new logit; by default 1
---@field derivative string? of the new logit by the old one, over those and `y`, the value of `score`; by default 1
---@field may_precede_masks boolean? its `derivative` reads only `y`, and is finite where a mask has made that -inf
---@field is_arbitrary boolean? its `score` may take any number of registers, and be NaN even for a finite `s`
---@field has_tile_flags boolean? the map of tiles says where it hides all, or changes nothing
---@field after_softmax string? in place of `score`, the template that changes the weights; see dropout.cu.in
---@field switch { name: string, test: string }? a bool for `score` that is tested once, outside the loop over logits
---@field definitions string? C functions that `score` calls
---@field trial { about: string, set: string }? lets shapes of `explain` and `tune` use it; `set` fills descriptor `a`

local features = {}

local READS = { "score", "place", "tensor" }

---@param a Feature
---@param b Feature
---@return boolean
local function by_order(a, b)
  return a.order < b.order
end

---@type Feature[] in order
features.ALL = tables.map(assets.list("templates/attention/features/"), function(path)
  return (require((path:gsub("%.lua$", ""):gsub("/", "."))))
end)
table.sort(features.ALL, by_order)

--- Those that change logits. With `by_bits`, a pattern's `visible` is left to walk.cu.in.
---@param list Feature[]
---@param by_bits boolean?
---@return Feature[]
function features.of_logits(list, by_bits)
  return tables.map(list, function(feature)
    return feature.score and not (by_bits and feature.name == "visible") and feature or nil
  end)
end

---@return Parameter[] parameters a flag for each feature, one for lists of blocks, and the pattern
function features.parameters()
  local flags = tables.map(features.ALL, function(feature)
    return parameters.flag(feature.name, assert(feature.about))
  end)
  return tables.join(flags, { parameters.flag("block_mask", "can take lists of blocks"), pattern.PARAMETER })
end

---@param variant table<string, any> or a shape
---@return Feature[] those that it asks for
function features.of(variant)
  local list = tables.map(features.ALL, function(feature)
    return variant[feature.name] and feature or nil
  end)
  list = tables.join(list, variant.pattern and pattern.features(variant.pattern) or {})
  table.sort(list, by_order)
  return list
end

---@param list Feature[]
---@param field string
---@return any value -- that of the first feature to have this field, or false
function features.any(list, field)
  for _, feature in ipairs(list) do
    if feature[field] then
      return feature[field]
    end
  end
  return false
end

--- Whether the variant's kernels walk a map of tiles, and so need the block_mask kernel.
---@param variant table<string, any>
---@return boolean
function features.walks(variant)
  return variant.block_mask or features.any(features.of(variant), "has_tile_flags")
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
---@param walks boolean?
---@return string|false part of a kernel's name
function features.label(list, walks)
  local words = tables.map(list, function(feature)
    return not feature.pattern and feature.name or nil
  end)
  words[#words + 1] = walks and not features.any(list, "has_tile_flags") and "blocks" or nil
  local own = features.any(list, "pattern")
  words[#words + 1] = own and "pattern_" .. own.name or nil
  return #words > 0 and table.concat(words, "_")
end

---@param list Feature[]
---@param traits table<string, any>
---@return table<string, any> traits with one more for each of these features
function features.with_traits(list, traits)
  for _, feature in ipairs(list) do
    if feature.pattern then
      traits.pattern = pattern.trait(feature.pattern)
    else
      traits[feature.name] = true
    end
  end
  return traits
end

---@return string fields for a traits struct
function features.trait_fields()
  return table.concat(tables.names(features.ALL), ", ")
end

return features

-- One object of a config, read by quantity rather than by key.

local family_of = require("templates.models.families")
local fault = require("gen.fault")
local json = require("gen.json")
local keys = require("templates.models.keys")
local tables = require("gen.tables")

---@class Source An object in which keys are looked up.
---@field fields table
---@field path string What goes before a key in a message.
---@field prefix string What goes before a key in the object.

---@class Section
---@field name string Its path, such as "text_config"; empty for the whole file.
---@field fields table
---@field outer Section?
---@field type string Its family's name, or empty.
---@field note string? What is to be said of that family.
---@field prefix string Of the layers that it is narrowed to.
---@field private sources Source[] An earlier one prevails.
---@field private implied table<string, any>
---@field private spellings table<string, string>
local Section = {}
Section.__index = Section

local LARGEST_SIZE = (1 << 30) - 1

---@param fields table
---@param key string? Its name in `outer`.
---@param outer Section?
---@return Section
function Section.new(fields, key, outer)
  local name = outer and outer:path(key or "") or ""
  local self = setmetatable({ name = name, fields = fields, outer = outer, prefix = "" }, Section)
  self.sources, self.implied, self.spellings = { { fields = fields, path = self:path(""), prefix = "" } }, {}, {}
  for _, group in ipairs(keys.GROUPS) do
    if json.is_object(fields[group]) then
      table.insert(self.sources, { fields = fields[group], path = self:path(group .. "."), prefix = "" })
    end
  end
  self.type = tostring(self:value("family") or outer and key == "text_config" and outer.type .. "_text" or "")
  local family = family_of(self.type)
  self.implied = setmetatable(family.implies, { __index = outer and family.nested })
  self.spellings, self.note = family.spells, family.note
  return self
end

---@param key string
---@return string
function Section:path(key)
  return self.name == "" and key or self.name .. "." .. key
end

---@param quantity string
---@return string[]
function Section:keys_of(quantity)
  return self.spellings[quantity] and keys.words(self.spellings[quantity]) or keys.SPELLINGS[quantity] or {}
end

---@param source Source
---@param spelling string
---@return any value Nil if it is absent.
---@return string path
local function look_up(source, spelling)
  local key, wanted = (source.prefix .. spelling):match("^([^=]*)=?(.*)$")
  local value = source.fields[key]
  if wanted ~= "" then
    value = tostring(value):lower() == wanted or nil
  end
  return value, source.path .. key
end

---@param quantity string
---@param sources Source[]
---@param implied any
---@return any value
---@return string path
---@private
function Section:search(quantity, sources, implied)
  for _, source in ipairs(sources) do
    for _, spelling in ipairs(self:keys_of(quantity)) do
      local value, path = look_up(source, spelling)
      if value == json.null then
        implied = nil -- A null switches the family's default off.
      elseif value ~= nil then
        return value, path
      end
    end
  end
  return implied, self:path(self:keys_of(quantity)[1] or quantity)
end

---@param quantity string
---@return any value Nil if neither the config nor its family gives one.
---@return string path
function Section:value(quantity)
  return self:search(quantity, self.sources, self.implied[quantity])
end

---@param quantity string
---@return any value From this section, or else the nearest one around it.
function Section:inherited(quantity)
  return self:value(quantity) or self.outer and self.outer:inherited(quantity)
end

---@param quantity string
---@return boolean is_set It is true, a positive number or an object.
function Section:is_set(quantity)
  local value, path = self:value(quantity)
  local truth = ({ ["true"] = 1, ["false"] = 0, ["nil"] = 0 })[tostring(value):lower()] or tonumber(value)
  if not truth and type(value) ~= "table" then
    fault.raise("%s is %s; it must be a number, true, false or null", path, fault.show(value))
  end
  return not truth or truth > 0
end

---@param quantity string
---@param least integer? 1 unless given.
---@return integer[] sizes One for each layer or stage if the config lists them, or else one, or none.
function Section:sizes(quantity, least)
  local value, path = self:value(quantity)
  local is_list = type(value) == "table" and not json.is_object(value)
  return tables.map(is_list and value or { value }, function(item)
    local size = math.tointeger(tonumber(item) or 0.5)
    if not (size and size >= (least or 1) and size <= LARGEST_SIZE) then
      fault.raise("%s is %s; it must be a positive whole number", path, fault.show(item))
    end
    return size
  end)
end

---@param sources Source[] These prevail over its own.
---@return Section
---@private
function Section:under(sources)
  local view = setmetatable(tables.copy(self), Section)
  view.sources = tables.join(sources, self.sources)
  return view
end

---@param prefix string
---@return Section? layers Those whose keys have this prefix, if they have heads of their own.
---@private
function Section:narrowed(prefix)
  local own = { { fields = self.fields, path = self:path(""), prefix = prefix } }
  local implied = self.fields[keys.LAYER_OVERRIDES] == nil and self.implied[prefix .. "head_dim"] or nil
  local head_dim = self:search("head_dim", own, implied)
  if not (head_dim or self:search("heads", own)) then
    return nil
  end
  own[2] = { fields = { head_dim = head_dim }, path = self:path(prefix), prefix = "" }
  local view = self:under(own)
  view.prefix = prefix
  return view
end

---@return Section[] kinds Those of its layers that have sizes of their own.
function Section:special_layers()
  local overrides = json.is_object(self.fields[keys.LAYER_OVERRIDES]) and self.fields[keys.LAYER_OVERRIDES] or {}
  local overridden = tables.map(tables.sorted_keys(overrides), function(layer)
    local path = self:path(("%s.%s."):format(keys.LAYER_OVERRIDES, layer))
    return json.is_object(overrides[layer]) and self:under({ { fields = overrides[layer], path = path, prefix = "" } })
      or nil
  end)
  local prefixed = tables.map(keys.PREFIXES, function(prefix)
    return self:narrowed(prefix)
  end)
  return tables.join(prefixed, overridden)
end

---@param paths table<string, boolean> Gains the path of every key that it would read.
function Section:claim_keys(paths)
  for _, source in ipairs(self.sources) do
    for quantity in pairs(keys.SPELLINGS) do
      for _, spelling in ipairs(self:keys_of(quantity)) do
        paths[select(2, look_up(source, spelling))] = true
      end
    end
  end
end

return Section

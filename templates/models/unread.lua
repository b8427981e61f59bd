-- Finds the keys of a config that nothing reads, though their names suggest that they bear on the kernels.

local json = require("gen.json")
local keys = require("templates.models.keys")
local tables = require("gen.tables")

---@param key string
---@param value any
---@return boolean
local function looks_weighty(key, value)
  local is_off = not value or value == json.null or value == 0
  return not is_off and keys.matches(key, keys.WEIGHTY) and not keys.matches(key, keys.HARMLESS)
end

---@param object table
---@param path string What goes before its keys.
---@param claimed table<string, boolean> The paths of the keys that are read.
---@return string[] paths
local function unread(object, path, claimed)
  local found = {}
  for _, key in ipairs(tables.sorted_keys(object)) do
    local value, is_known = object[key], claimed[path .. key] or tables.index_of(keys.FOREIGN, key)
    if not is_known and looks_weighty(tostring(key), value) and not tables.index_of(keys.GROUPS, key) then
      found[#found + 1] = path .. key
    elseif not is_known and (json.is_object(value) or type(value) == "table" and json.is_object(value[1])) then
      found = tables.join(found, unread(value, path .. key .. ".", claimed))
    end
  end
  return found
end

return unread

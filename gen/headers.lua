--- Joins the hand-written headers under include/ into the three parts of a bundle: api, params and host.
local assets = require("gen.assets")
local fault = require("gen.fault")

local headers = {}

---@class HeaderPart
---@field includes string the system headers that it needs
---@field text string

--- Visits a header after the ones that it includes, and each only once.
---@param path string relative to include/, such as "host/launch.h"
---@param seen table<string, boolean>
---@param visit fun(folder: string, text: string)
local function walk(path, seen, visit)
  if seen[path] then
    return
  end
  seen[path] = true
  local folder = path:match("^[^/]+")
  local text = assets.read("include/" .. path)
    or fault.raise("a header includes include/%s, which does not exist", path)
  text = text:gsub("#pragma once\n", ""):gsub('#include "([^"]+)"\n', function(included)
    walk(included:match("^%.%./(.*)") or folder .. "/" .. included, seen, visit)
    return ""
  end)
  visit(folder, text)
end

---@type table<string, HeaderPart>?
local joined_parts

---@return table<string, HeaderPart> parts by folder
local function join()
  local seen, texts = {}, {}
  for _, path in ipairs(assets.list("include/")) do
    walk(path:sub(#"include/" + 1), seen, function(folder, text)
      texts[folder] = (texts[folder] or "") .. text .. "\n"
    end)
  end
  local parts = {}
  for folder, joined in pairs(texts) do
    local includes, listed = {}, {}
    local text = joined:gsub("(#include <[^>]+>)\n", function(line)
      includes[#includes + 1] = not listed[line] and line or nil
      listed[line] = true
      return ""
    end)
    table.sort(includes)
    parts[folder] = { includes = table.concat(includes, "\n"), text = text }
  end
  return parts
end

---@return table<string, HeaderPart> parts by folder
function headers.parts()
  joined_parts = joined_parts or join()
  return joined_parts
end

---@class HeaderFunction
---@field name string
---@field declaration string

---@param api string
---@return HeaderFunction[]
function headers.functions(api)
  local functions = {}
  for declaration in api:gmatch("\n(MK_API [^;]+;)") do
    functions[#functions + 1] = { name = declaration:match("([%w_]+)%("), declaration = declaration }
  end
  return functions
end

--- The fields of `typedef struct NAME { ... }`, in order, or nil if there is no such struct.
---@param text string
---@param name string
---@return string[]?
function headers.fields(text, name)
  local start = text:find("typedef struct " .. name .. " {", 1, true)
  if not start then
    return nil
  end
  local fields = {}
  for field in text:match("%b{}", start):gsub("/%*.-%*/", ""):gmatch("([%w_]+)%s*[,;]") do
    fields[#fields + 1] = field
  end
  return fields
end

return headers

--- Joins the hand-written headers under include/ into the three parts of a bundle: api, params and host.
local assets = require("gen.assets")
local fault = require("gen.fault")
local template = require("gen.template")

local headers = {}

---@class HeaderPart
---@field includes string the system headers that it needs
---@field text string

--- A file's name says where it goes: api.h is public, kernels share what ends in params.h, and the rest is host code.
---@param path string
---@return "api"|"params"|"host"
local function part_of(path)
  return path:find("/api%.h$") and "api" or path:find("params%.h$") and "params" or "host"
end

--- A header is written by hand as NAME.h, or rendered from the template NAME.h.in.
---@param path string relative to include/, such as "core/launch.h"
---@return string?
local function read(path)
  local source = "include/" .. path .. ".in"
  return assets.read(source) and template.render(source, {}) or assets.read("include/" .. path)
end

---@param path string
---@return boolean
local function exists(path)
  return (assets.read("include/" .. path) or assets.read("include/" .. path .. ".in")) ~= nil
end

--- A bare name is looked for beside the file and then in core/. "core.h" is core's api.h or params.h, whichever asks.
---@param included string as written
---@param from string
---@return string path
local function resolve(included, from)
  local beside = from:match("^[^/]+/") .. included
  if included == "core.h" then
    return ("core/%s.h"):format(part_of(from))
  end
  local part, name = included:match("^%.%./(%l+)/([%w_]+)%.h$")
  if part == "api" or part == "params" then
    return ("%s/%s.h"):format(name, part)
  end
  return included:match("^%.%./(.*)") or exists(beside) and beside or "core/" .. included
end

--- Visits a header after the ones that it includes, and each only once.
---@param path string relative to include/, such as "core/launch.h"
---@param seen table<string, boolean>
---@param visit fun(part: string, text: string)
local function walk(path, seen, visit)
  if seen[path] then
    return
  end
  seen[path] = true
  local text = read(path) or fault.raise("a header includes include/%s, which does not exist", path)
  text = text:gsub("#pragma once\n", ""):gsub('#include "([^"]+)"\n', function(included)
    walk(resolve(included, path), seen, visit)
    return ""
  end)
  visit(part_of(path), text)
end

---@type table<string, HeaderPart>?
local joined_parts

---@return table<string, HeaderPart> parts by name
local function join()
  local seen, texts = {}, {}
  for _, path in ipairs(assets.list("include/")) do
    walk(path:match("^include/(.*%.h)"), seen, function(part, text)
      texts[part] = (texts[part] or "") .. text .. "\n"
    end)
  end
  local parts = {}
  for part, joined in pairs(texts) do
    local includes, listed = {}, {}
    local text = joined:gsub("(#include <[^>]+>)\n", function(line)
      includes[#includes + 1] = not listed[line] and line or nil
      listed[line] = true
      return ""
    end)
    table.sort(includes)
    parts[part] = { includes = table.concat(includes, "\n"), text = text }
  end
  return parts
end

---@return table<string, HeaderPart> parts by name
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

--- Finds the headers under include/, which go to the three parts of a bundle: api, params and host.
local assets = require("gen.assets")
local c_syntax = require("gen.bundle.c_syntax")
local fault = require("gen.fault")
local tables = require("gen.tables")
local template = require("gen.template")

local headers = {}

---@alias Part "api"|"params"|"host"

---@class Header
---@field folder string
---@field part Part
---@field text string without its #include lines
---@field chunks Chunk[] of that text
---@field includes Header[]
---@field system_includes string[] whole lines

--- A file's name says where it goes: api.h is public, kernels share what ends in params.h, and the rest is host code.
---@param path string
---@return Part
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

---@type Header[], table<string, Header>
local in_order, by_path = {}, {}

---@param path string
---@return Header
local function load_header(path)
  if by_path[path] then
    return by_path[path]
  end
  local header = { folder = path:match("^[^/]+"), part = part_of(path), includes = {}, system_includes = {} }
  by_path[path] = header
  local text = read(path) or fault.raise("a header includes include/%s, which does not exist", path)
  text = text:gsub("#pragma once\n", ""):gsub('#include "([^"]+)"\n', function(included)
    table.insert(header.includes, load_header(resolve(included, path)))
    return ""
  end)
  header.text = text:gsub("(#include <[^>]+>)\n", function(line)
    table.insert(header.system_includes, line)
    return ""
  end)
  header.chunks = c_syntax.chunks(header.text)
  in_order[#in_order + 1] = header
  return header
end

---@param part Part
---@return Header[] headers each after those that it includes
function headers.of(part)
  for _, path in ipairs(in_order[1] and {} or assets.list("include/")) do
    load_header(path:match("^include/(.*%.h)"))
  end
  return tables.map(in_order, function(header)
    return header.part == part and header or nil
  end)
end

---@param part Part
---@return { includes: string, text: string } joined the system headers that it needs, and all its code
function headers.join(part)
  local includes, texts = {}, {}
  for index, header in ipairs(headers.of(part)) do
    includes, texts[index] = tables.join(includes, header.system_includes), header.text
  end
  table.sort(includes)
  return { includes = table.concat(tables.distinct(includes), "\n"), text = table.concat(texts, "\n") }
end

return headers

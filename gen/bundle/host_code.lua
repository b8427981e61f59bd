--- Chooses a bundle's host code. Core and the bundle's own operations come whole, with the headers that they include.
--- From any other header come only the public functions and what those use; and if a function of an absent operation
--- would look for a kernel, a stub that refuses the call takes its place.
local c_syntax = require("gen.bundle.c_syntax")
local headers = require("gen.bundle.headers")
local operations = require("gen.operations")
local tables = require("gen.tables")
local template = require("gen.template")

local host_code = {}

local KERNEL_TABLE = "mki_rows"

---@type table<string, Chunk[]>?
local chunks_by_name

---@param name string
---@return Chunk[] chunks those that declare or define it
local function chunks_named(name)
  if not chunks_by_name then
    chunks_by_name = {}
    for _, header in ipairs(headers.of("host")) do
      for _, chunk in ipairs(header.chunks) do
        for _, declared in ipairs(c_syntax.names(chunk)) do
          chunks_by_name[declared] = tables.join(chunks_by_name[declared] or {}, { chunk })
        end
      end
    end
  end
  return chunks_by_name[name] or {}
end

---@param chunk Chunk
---@param reached table<Chunk, boolean> gains it and all that it uses, but the search stops at what is there already
---@return table<Chunk, boolean> reached
local function reach(chunk, reached)
  if not reached[chunk] then
    reached[chunk] = true
    for _, name in ipairs(c_syntax.mentions(chunk)) do
      for _, used in ipairs(chunks_named(name)) do
        reach(used, reached)
      end
    end
  end
  return reached
end

---@param header Header
---@param whole table<Header, boolean> gains it and all that it includes
local function take_whole(header, whole)
  if not whole[header] then
    whole[header] = true
    for _, included in ipairs(header.includes) do
      take_whole(included, whole)
    end
  end
end

---@param chunk Chunk
---@param operation Operation an absent one, whose folder holds the chunk
---@return string? stub
local function stub_for(chunk, operation)
  local declaration = chunk.kind == "definition" and c_syntax.parse(chunk)
  if declaration and declaration.result.type == "mk_status" and reach(chunk, {})[chunks_named(KERNEL_TABLE)[1]] then
    local head = chunk.code:match("^.-%b()")
    local names = { head = head, parameters = declaration.parameters, operation = operation }
    return "\n\n" .. template.render("templates/bundle/stub.h.in", names):gsub("\n$", "")
  end
  return nil
end

--- A public function must link, and an #if must keep its #endif.
---@param chunk Chunk
---@return boolean
local function is_indispensable(chunk)
  local is_public = chunk.kind == "definition" and not chunk.code:find("^static%s")
  return is_public or chunk.kind == "directive" and #c_syntax.names(chunk) == 0
end

---@param folders string[] of the bundle's operations
---@return string
function host_code.of(folders)
  local whole, stubs, kept = {}, {}, {}
  for _, header in ipairs(headers.of("host")) do
    if header.folder == "core" or tables.index_of(folders, header.folder) then
      take_whole(header, whole)
    end
  end
  local roots = {}
  for _, header in ipairs(headers.of("host")) do
    local absent = not whole[header] and operations.find(header.folder)
    for _, chunk in ipairs(header.chunks) do
      stubs[chunk] = absent and stub_for(chunk, absent) or nil
      kept[chunk] = stubs[chunk] and true
      roots[#roots + 1] = (whole[header] or is_indispensable(chunk)) and chunk or nil
    end
  end
  for _, root in ipairs(roots) do
    reach(root, kept)
  end
  local texts = tables.map(headers.of("host"), function(header)
    return table.concat(tables.map(header.chunks, function(chunk)
      return stubs[chunk] or kept[chunk] and chunk.text or nil
    end))
  end)
  return table.concat(texts, "\n\n")
end

---@param name string of a struct in the host code
---@return Typed[]? fields in order; nil if there is no such struct
function host_code.fields(name)
  for _, chunk in ipairs(chunks_named(name)) do
    local declaration = c_syntax.parse(chunk)
    if declaration and declaration.fields then
      return declaration.fields
    elseif declaration and declaration.kind == "alias" then
      return host_code.fields(declaration.type)
    end
  end
  return nil
end

return host_code

--- The manifest's `patterns`: reading and checking a definition, and writing it back.
local derivative = require("templates.attention.patterns.derivative")
local fault = require("gen.fault")
local fields = require("gen.manifest.fields")
local tables = require("gen.tables")
local typing = require("templates.attention.patterns.typing")

---@class PatternParameter
---@field name string
---@field dtype string
---@field slot integer its place among the tensors or the scalars, from 0
---@field rank integer? of a tensor
---@field has_gradient boolean?

---@class Pattern: SectionEntry
---@field tensors PatternParameter[] sorted by name
---@field scalars PatternParameter[]
---@field score Node?
---@field derivative Node? of the score, unless that is 1
---@field gradients ReadGradient[]? if any tensor has a gradient
---@field visible Node?
---@field reads table<string, table<string, boolean>> the names in each of its expressions

local MOST_PARAMETERS, LONGEST_NAME = 6, 31 -- as in include/attention/params.h.in and pattern.h
local DTYPES = { tensors = { "i32", "u8", "f32", "bf16", "f16" }, scalars = { "i32", "f32" } }
local RESULTS = { score = "float", visible = "bool" }

---@type table<string, Node>
local BUILT_IN = {
  s = typing.SCORE,
  b = typing.node("int", "at.batch"),
  h = typing.node("int", "at.head"),
  i = typing.node("int", "at.query"),
  j = typing.KEY,
  p = typing.node("int", "at.position"),
  Lq = typing.node("int", "at.queries"),
  Lk = typing.node("int", "at.keys"),
  inf = typing.node("float", "INFINITY"),
  ["true"] = typing.node("bool", "true"),
  ["false"] = typing.node("bool", "false"),
}

---@param definition table
---@param key "tensors"|"scalars"
---@param locate Locator
---@return PatternParameter[]
local function read_parameters(definition, key, locate)
  local given = definition[key] == nil and {} or definition[key]
  if type(given) ~= "table" then
    fault.raise_at(locate(definition, key), '%s must be a table, as in { name = "i32" }', key)
  end
  local list = {}
  for slot, name in ipairs(fields.keys(given)) do
    local place = locate(given, name)
    if type(name) ~= "string" or #name > LONGEST_NAME or not name:find("^[%a_][%w_]*$") then
      local format = '%s need names as in C, of up to %d characters, as in { name = "i32" }; %s is none'
      fault.raise_at(place, format, key, LONGEST_NAME, fault.show(name))
    elseif BUILT_IN[name] or key == "scalars" and (definition.tensors or {})[name] then
      fault.raise_at(place, "the name %s is taken", name)
    elseif not tables.index_of(DTYPES[key], given[name]) then
      fault.within(place, fault.unknown, "dtype", given[name], DTYPES[key])
    elseif slot > MOST_PARAMETERS then
      fault.raise_at(place, "a pattern has at most %d %s", MOST_PARAMETERS, key)
    end
    list[slot] = { name = name, dtype = given[name], slot = slot - 1 }
  end
  return list
end

---@param pattern Pattern
---@param key "score"|"visible"
---@return Scope
local function scope_of(pattern, key)
  local scope = { values = tables.copy(BUILT_IN), tensors = {}, used = pattern.reads[key] }
  if key == "visible" then -- tiles are hidden before they are scored
    scope.values.s = nil
  end
  for _, tensor in ipairs(pattern.tensors) do
    scope.tensors[tensor.name] = tensor
  end
  for _, scalar in ipairs(pattern.scalars) do
    local code = ("p->pattern.scalars[%d].%s"):format(scalar.slot, scalar.dtype)
    scope.values[scalar.name] = typing.node(scalar.dtype == "f32" and "float" or "int", code)
  end
  return scope
end

---@param pattern Pattern
---@param key "score"|"visible"
---@param text any
---@return Node
local function read_expression(pattern, key, text)
  if type(text) ~= "string" then
    fault.raise("%s cannot be %s; it is an expression in quotes", key, fault.show(text))
  end
  local problem, node = fault.catch(typing.expression, text, scope_of(pattern, key), RESULTS[key])
  if problem then
    local before, breaks = text:sub(1, tonumber(problem.place) - 1):gsub("[^\n]*\n", "")
    local line = text:find("\n") and ("line %d, "):format(breaks + 1) or ""
    fault.raise("%s of %s, %scolumn %d: %s", key, pattern.name, line, #before + 1, problem.message)
  end
  return node
end

---@param pattern Pattern
---@param names any
local function read_gradients(pattern, names)
  if type(names) ~= "table" or #fields.keys(names) ~= #names then
    fault.raise('gradients must be a list of tensors, as in { "bias" }')
  end
  local known = tables.names(pattern.tensors)
  for _, name in ipairs(names) do
    local tensor = pattern.tensors[tables.index_of(known, name)] or fault.unknown("tensor", name, known)
    if not tensor.dtype:find("f") then
      fault.raise("%s is %s, so it has no gradient", name, tensor.dtype)
    end
    tensor.has_gradient = true
  end
  if names[1] then
    pattern.gradients = pattern.score and derivative.by_reads(pattern.score) or {}
  end
end

---@param definition table
---@param pattern Pattern
---@return string[]
local function canonical_fields(definition, pattern)
  local lines = tables.map({ "tensors", "scalars" }, function(key)
    local declared = tables.map(pattern[key], function(parameter)
      return ("%s = %q"):format(fields.key_text(parameter.name), parameter.dtype)
    end)
    return declared[1] and ("%s = { %s }"):format(key, table.concat(declared, ", "))
  end)
  for _, key in ipairs(tables.sorted_keys(RESULTS)) do
    lines[#lines + 1] = definition[key] and ("%s = %q"):format(key, (definition[key]:gsub("%s+", " ")))
  end
  local learnt = tables.map(pattern.tensors, function(tensor)
    return tensor.has_gradient and ("%q"):format(tensor.name) or nil
  end)
  lines[#lines + 1] = learnt[1] and ("gradients = { %s }"):format(table.concat(learnt, ", "))
  return lines
end

---@param name string
---@param definition table
---@param locate Locator
---@return Pattern
local function read(name, definition, locate)
  fields.check_keys(definition, { "tensors", "scalars", "score", "visible", "gradients" }, locate)
  if definition.score == nil and definition.visible == nil then
    fault.raise_at(locate(definition), "the pattern %s needs score, visible or both", name)
  end
  local pattern = { name = name, reads = { score = {}, visible = {} } }
  pattern.tensors = read_parameters(definition, "tensors", locate)
  pattern.scalars = read_parameters(definition, "scalars", locate)
  for _, key in ipairs(tables.sorted_keys(RESULTS)) do
    if definition[key] ~= nil then
      pattern[key] = fault.within(locate(definition, key), read_expression, pattern, key, definition[key])
    end
  end
  for _, parameter in ipairs(tables.join(pattern.tensors, pattern.scalars)) do
    if not (pattern.reads.score[parameter.name] or pattern.reads.visible[parameter.name]) then
      local place = locate(definition, tables.index_of(pattern.tensors, parameter) and "tensors" or "scalars")
      fault.raise_at(place, "the pattern %s declares %s, but never reads it", name, parameter.name)
    end
  end
  pattern.derivative = pattern.score and derivative.of(pattern.score)
  if definition.gradients ~= nil then
    fault.within(locate(definition, "gradients"), read_gradients, pattern, definition.gradients)
  end
  pattern.fields = canonical_fields(definition, pattern)
  return pattern
end

---@type ManifestSection
return { name = "patterns", read = read }

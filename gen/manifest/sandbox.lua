-- Runs a manifest's Lua. It sees no files and no other code, and runs in a child process that
-- is killed at its limits: a debug hook could not stop a pattern match or a loop around pcall.

local fault = require("gen.fault")
local marks = require("gen.manifest.marks")
local process = require("host.process")
local tables = require("gen.tables")

local sandbox = {}

sandbox.SECONDS = 3
sandbox.MEGABYTES = 256

local MAX_DEPTH = 8
local MAX_VALUES = 200000
local CHUNK_NAME = "manifest"

---A `pairs` that walks in a fixed order, so that equal text gives an equal result.
---@param map table
---@return function
local function ordered_pairs(map)
  if type(map) ~= "table" then
    error(("bad argument to 'pairs' (table expected, got %s)"):format(type(map)), 2)
  end
  local keys = {}
  for key in pairs(map) do
    if type(key) ~= "string" and type(key) ~= "number" then
      error("'pairs' needs keys that are strings or numbers", 2)
    end
    keys[#keys + 1] = key ~= marks.KEY and key or nil
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then
      return type(a) == "number"
    end
    return a < b
  end)
  local index = 0
  return function()
    index = index + 1
    return keys[index], map[keys[index]]
  end
end

---@return table
local function environment()
  local globals = {
    assert = assert,
    error = error,
    ipairs = ipairs,
    pairs = ordered_pairs,
    pcall = pcall,
    select = select,
    tonumber = tonumber,
    tostring = tostring,
    type = type,
    math = tables.copy(math),
    string = tables.copy(string),
    table = tables.copy(table),
  }
  globals.math.random, globals.math.randomseed = nil, nil
  local names = table.concat(tables.sorted_keys(globals), ", ")
  return setmetatable(globals, {
    -- Otherwise `dtype = bf16` would be nil, and silently mean the default.
    __index = function(_, name)
      error(("unknown name '%s'; text needs quotes, and a manifest may use only %s"):format(name, names), 2)
    end,
  })
end

---Lua text that rebuilds plain data, and passes each table to `at` with its lines.
---@param root any
---@param constructors Lines[]
---@return string
local function serialise(root, constructors)
  local count = 0
  local function visit(value, depth)
    count = count + 1
    if depth > MAX_DEPTH or count > MAX_VALUES then
      error(("the result holds itself, or is over %d tables deep or %d values large"):format(MAX_DEPTH, MAX_VALUES), 0)
    elseif type(value) ~= "table" then
      return ("%q"):format(value)
    end
    local fields, lines = {}, constructors[value[marks.KEY]]
    for key, item in pairs(value) do
      if type(key) == "function" or type(item) == "function" then
        error(("%s:%d: a function cannot be a value"):format(CHUNK_NAME, lines and (lines[key] or lines[0]) or 1), 0)
      elseif key ~= marks.KEY then
        fields[#fields + 1] = ("[%s]=%s"):format(visit(key, depth + 1), visit(item, depth + 1))
      end
    end
    local text = "{" .. table.concat(fields, ",") .. "}"
    return lines and ("at(%s,%s)"):format(text, visit(lines, 0)) or text
  end
  return type(root) == "table" and visit(root, 0) or "nil"
end

---Gives a line to an error that was raised without one.
---@param problem any
---@return string
local function locate(problem)
  local message = type(problem) == "string" and problem or "error: " .. fault.show(problem)
  local level, frame = 1, debug.getinfo(1, "Sl")
  while frame and frame.short_src ~= CHUNK_NAME do
    level = level + 1
    frame = debug.getinfo(level, "Sl")
  end
  if frame and not message:match("^" .. CHUNK_NAME .. ":%d+:") then
    return ("%s:%d: %s"):format(CHUNK_NAME, frame.currentline, message)
  end
  return message
end

---@param text string
---@return string data As `serialise` writes it.
local function evaluate(text)
  -- Syntax errors come from the text as it was written, so that they quote no mark.
  local _, problem = load(text, "=" .. CHUNK_NAME, "t")
  if problem then
    error((problem:gsub("near '<\\%d%d%d>'", "(a curly quote, or another character outside ASCII)")), 0)
  end
  local marked, constructors = marks.insert(text, CHUNK_NAME)
  return serialise((assert(load(marked, "=" .. CHUNK_NAME, "t", environment()))()), constructors)
end

---@param text string
---@param path string For messages.
---@return any data What the text returns: only tables, strings, numbers and booleans.
---@return table<table, Lines> lines Where its tables were written.
function sandbox.run(text, path)
  local reply, cause = process.isolate(function()
    local succeeded, result = xpcall(evaluate, locate, text)
    return succeeded and "return " .. result or ("return nil, %q"):format(result:sub(1, 500))
  end, sandbox.SECONDS, sandbox.MEGABYTES << 20)
  if cause == "time" then
    fault.raise_at(path, "still running after the limit of %d s; is there an endless loop?", sandbox.SECONDS)
  elseif not reply and cause ~= "failed" then
    fault.raise_at(path, "cannot start a process to run it: %s", cause)
  end

  local lines = {}
  local function at(map, map_lines)
    lines[map] = map_lines
    return map
  end
  local data, problem = assert(load(reply or "return nil, 'not enough memory'", "=reply", "t", { at = at }))()
  if problem and problem:find("not enough memory$") then
    fault.raise_at(path, "needs more than the limit of %d MB of memory, or than this machine has", sandbox.MEGABYTES)
  elseif problem then
    local line, message = problem:match("^" .. CHUNK_NAME .. ":(%d+): (.*)")
    fault.raise_at(line and path .. ":" .. line or path, "%s", ((message or problem):gsub("%c", " ")))
  end
  return data, lines
end

return sandbox

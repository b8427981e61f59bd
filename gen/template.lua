--- The template language. It has three constructs:
---   a line that starts with `%` is a Lua statement;
---   `${expr}` is replaced by the expression's value, or by the lines that it emits, aligned with the `$`;
---   a block is a Lua function whose body holds text. `use(path)` gives what another template returns.
--- A block starts with `need(block, ...)` for each of its prerequisites; a kernel keeps one copy of each.
--- Each template line becomes one Lua line, so Lua's own errors name the template's file and line.
local assets = require("gen.assets")

local template = {}

---@type string[] the lines that the innermost template or `${}` has emitted
local output = {}

--- Runs `body`, and returns what it emitted followed by what it returned.
---@param body function
---@return string[] lines
---@return table results packed
local function capture(body)
  local outer = output
  output = {}
  local results = table.pack(pcall(body))
  local lines = output
  output = outer
  if not results[1] then
    error(results[2], 0)
  end
  return lines, table.pack(table.unpack(results, 2, results.n))
end

---@param source string the expression as written
---@param expression function
---@return string
local function evaluate(source, expression)
  local lines, results = capture(expression)
  local value = results[1]
  if results.n == 0 then
    return table.concat(lines, "\n")
  elseif type(value) ~= "string" and type(value) ~= "number" and type(value) ~= "boolean" then
    error(("${%s} is %s, not text"):format(source, value == nil and "undefined" or "a " .. type(value)), 3)
  end
  return tostring(value)
end

--- Emits one line from text, source, expression, text, ... A line of blocks that emit nothing vanishes.
---@param ... string|function
local function emit(...)
  local parts = { ... }
  local line = parts[1] --[[@as string]]
  for index = 2, #parts, 3 do
    local value = evaluate(parts[index] --[[@as string]], parts[index + 1] --[[@as function]])
    local margin = (" "):rep(#line:match("[^\n]*$"))
    line = line .. value:gsub("\n([^\n#])", "\n" .. margin .. "%1") .. parts[index + 2]
  end
  if #parts == 1 or line:find("%S") then
    output[#output + 1] = line
  end
end

--- The shortest text before a `}` that is a Lua expression, so that braces in tables and strings need no escape.
---@param line string
---@param start integer
---@return string?
local function expression_at(line, start)
  for brace in line:gmatch("()}", start) do
    if load("return (" .. line:sub(start, brace - 1) .. ")", "", "t") then
      return line:sub(start, brace - 1)
    end
  end
  return nil
end

---@param line string
---@param place string file and line, for errors
---@return string lua
local function translate(line, place)
  local statement = line:match("^%s*%%(.*)")
  if statement then
    return statement
  end
  local arguments, position = {}, 1
  for start in line:gmatch("()%${") do
    if start >= position then
      local source = expression_at(line, start + 2) or error(place .. ": ${ must be followed by an expression and }", 0)
      local before = line:sub(position, start - 1)
      arguments[#arguments + 1] = ("%q, %q, function() return %s end"):format(before, source, source)
      position = start + #source + 3
    end
  end
  arguments[#arguments + 1] = ("%q"):format(line:sub(position))
  return "_emit(" .. table.concat(arguments, ", ") .. ");"
end

---@param source string
---@param path string
---@return function chunk takes the template's global names
local function compile(source, path)
  local lines = {}
  for line in source:gsub("\r\n", "\n"):gsub("\n$", ""):gmatch("[^\n]*") do
    lines[#lines + 1] = translate(line, path .. ":" .. #lines + 1)
  end
  local chunk, message = load("local _ENV, _emit = ...; " .. table.concat(lines, "\n"), "@" .. path, "t")
  return chunk or error(message, 0)
end

--- `pairs` in the order of the keys. Templates have no `pairs`, whose order would change the output from run to run.
---@param map table
---@return fun(): any, any
local function sorted(map)
  local keys, index = {}, 0
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return function()
    index = index + 1
    return keys[index], map[keys[index]]
  end
end

---@type table<string, any>
local builtins = { sorted = sorted }
for name in ("assert error ipairs math require select string table tonumber tostring type"):gmatch("%S+") do
  builtins[name] = _G[name]
end

---@param chunk function
---@param names table<string, any>
---@return string[] lines
---@return any returned
local function run(chunk, names)
  local environment = setmetatable({}, {
    __index = function(_, name)
      local value = names[name]
      if value == nil then
        value = builtins[name]
      end
      if value == nil then
        error(("undefined name '%s'"):format(name), 2)
      end
      return value
    end,
    __newindex = function(_, name)
      error(("'%s' must be declared local"):format(name), 2)
    end,
  })
  local lines, results = capture(function()
    return chunk(environment, emit)
  end)
  return lines, results[1]
end

---@type table<string, function>, table<string, table>
local chunks, libraries = {}, {}

---@param path string
---@return function
local function chunk_at(path)
  chunks[path] = chunks[path] or compile(assets.read(path) or error("no template " .. path, 0), path)
  return chunks[path]
end

---@param name string such as "attention/softmax"
---@return table blocks
function builtins.use(name)
  libraries[name] = libraries[name] or select(2, run(chunk_at("templates/" .. name .. ".cu.in"), {}))
  return libraries[name]
end

template.use = builtins.use

--- Emits a block as a paragraph of its own.
---@param block function
---@param ... any
function builtins.need(block, ...)
  emit("")
  block(...)
  emit("")
end

---@param lines string[]
---@return string text with single blank lines and one final newline
local function tidy(lines)
  return (table.concat(lines, "\n"):gsub("\n\n\n+", "\n\n"):gsub("^\n+", ""):gsub("\n+$", "")) .. "\n"
end

---@param path string such as "templates/bundle/kernel.cu.in"
---@param names table<string, any>
---@return string
function template.render(path, names)
  return tidy((run(chunk_at(path), names)))
end

--- Like `render`, for a template that is not among the assets.
---@param source string
---@param path string for errors
---@param names table<string, any>
---@return string
function template.render_text(source, path, names)
  return tidy((run(compile(source, path), names)))
end

return template

-- The user's own operations: each folder under `--templates DIR` that has an operation.lua.

local assets = require("gen.assets")
local disk = require("gen.disk")
local fault = require("gen.fault")
local operations = require("gen.operations")
local tables = require("gen.tables")

local extensions = {}

---These become parts of moonkiln.h, as do templates for them; an operation's other files stay under templates/.
local HEADERS = { ["api.h"] = true, ["params.h"] = true, ["host.h"] = true }

---@type table<string, string> Where each file was read, by its path in a bundle.
extensions.sources = {}

---@param module string
---@return function?
local function search_assets(module)
  local path = module:gsub("%.", "/") .. ".lua"
  local text = assets.read(path)
  if not text then
    return nil
  end
  local chunk, message = load(text, "@" .. path, "t")
  return chunk or error(message, 0)
end

---@param folder string
---@param name string
local function add_operation(folder, name)
  if not name:match("^%l[%l%d_]*$") then
    fault.raise_at(folder, "an operation's name is a lower-case letter, then more of them, digits or underscores")
  elseif #assets.list("templates/" .. name .. "/") > 0 or #assets.list("include/" .. name .. "/") > 0 then
    fault.raise_at(folder, "the name %s is taken; rename the folder", name)
  end
  for _, file in ipairs(disk.list(folder)) do
    local is_header = HEADERS[file:gsub("%.in$", "")]
    if file:match("^[%w_]+%.lua$") or file:match("^[%w_]+%.cu?%.in$") or is_header then
      local path = ("templates/%s/%s"):format(name, file)
      extensions.sources[path] = folder .. "/" .. file
      local text = disk.read_text(extensions.sources[path], 1)
      assets.add(is_header and ("include/%s/%s"):format(name, file) or path, text)
    end
  end
  local described = require("templates." .. name .. ".operation")
  for field, kind in pairs({ summary = "string", families = "table", parameters = "table", kernels = "function" }) do
    if type(described) ~= "table" or type(described[field]) ~= kind then
      fault.raise_at(folder .. "/operation.lua", "must return a table with summary, families, parameters and kernels")
    end
  end
  assert(operations.find(name))
end

---@param folder string
function extensions.load(folder)
  table.insert(package.searchers, search_assets)
  local names = tables.map(disk.list(folder), function(name)
    return disk.kind(("%s/%s/operation.lua"):format(folder, name)) and name
  end)
  if #names == 0 then
    fault.raise_at(folder, "holds no operation; --templates wants the folder above NAME/operation.lua")
  end
  for _, name in ipairs(names) do
    add_operation(folder .. "/" .. name, name)
  end
end

---An error that arose in the user's files is theirs to put right, not a bug in Moonkiln.
---@param problem any What `error` was given, with its traceback.
---@return Fault?
function extensions.blame(problem)
  for path, line in tostring(problem):gmatch("(%l+/[%w_./]+):(%d+):") do
    local source = extensions.sources[path:gsub("^include/", "templates/")]
    if source then
      local message = problem:match("[^\n]*"):gsub("^" .. path:gsub("%p", "%%%0") .. ":%d+: ", "")
      return { place = source .. ":" .. line, message = message }
    end
  end
  return nil
end

return extensions

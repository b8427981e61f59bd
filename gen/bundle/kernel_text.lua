--- Expands a kernel's template, and keeps of the result what the kernel uses.
local operations = require("gen.operations")
local tables = require("gen.tables")
local template = require("gen.template")

local kernel_text = {}

--- The kernel as templates see it: reading a field that it lacks is an error, so a misspelling cannot drop a feature.
--- What a kernel may lack is `false`, except that an optional parameter may be left nil.
---@param kernel Kernel
---@return table
local function sealed(kernel)
  local parameters = tables.names(assert(operations.find(kernel.op)).parameters)
  return setmetatable({}, {
    __index = function(_, field)
      if kernel[field] == nil and not tables.index_of(parameters, field) then
        error(("k.%s is undefined; a field that is absent must be false"):format(field), 2)
      end
      return kernel[field]
    end,
    __newindex = kernel,
  })
end

---@class Definition Something at the top level of a C file, with the comments and blank lines before it.
---@field text string
---@field code string without comments
---@field name string? of a function, a struct or a constant

---@param body string
---@return Definition[]
local function split(body)
  local definitions, lines, codes, depth = {}, {}, {}, 0
  for line in body:gmatch("[^\n]*\n") do
    local code = line:gsub('"[^"]*"', '""'):gsub("//.*", "")
    lines[#lines + 1], codes[#codes + 1] = line, code
    depth = depth + select(2, code:gsub("{", "")) - select(2, code:gsub("}", ""))
    if depth == 0 and code:find("[;}]%s*$") then
      code = table.concat(codes, " "):match("^%s*(.*)")
      local name = code:match("^MK_DEVICE [^(]-([%w_]+)%(")
        or code:match("^struct ([%w_]+) %b{};%s*$")
        or code:match("^static const %w+ ([%w_]+) = [^,]*$")
      definitions[#definitions + 1] = { text = table.concat(lines), code = code, name = name }
      lines, codes = {}, {}
    end
  end
  definitions[#definitions + 1] = { text = table.concat(lines), code = table.concat(codes, " ") }
  return definitions
end

--- C defines a name before it is used, so one pass from the end finds all that `kernel` reaches.
---@param definitions Definition[]
---@return table<string, boolean>
local function names_in_use(definitions)
  local used = { kernel = true }
  for index = #definitions, 1, -1 do
    local definition = definitions[index]
    if not definition.name or used[definition.name] then
      for word in definition.code:gmatch("[%a_][%w_]*") do
        used[word] = true
      end
    end
  end
  return used
end

--- Several blocks may need the same prerequisite, and a block may define more than this kernel calls.
---@param body string
---@return string body with each definition once, and none that is unused
local function pruned(body)
  local seen, gap, kept = {}, "", {}
  local definitions = split(body)
  local used = names_in_use(definitions)
  for _, definition in ipairs(definitions) do
    gap = definition.text:find("^\n") and "\n" or gap
    if not seen[definition.code] and (not definition.name or used[definition.name]) then
      kept[#kept + 1], gap = gap .. definition.text:gsub("^\n+", ""), ""
    end
    seen[definition.code] = true
  end
  return table.concat(kept)
end

---@param kernel Kernel
---@return string
function kernel_text.render(kernel)
  return pruned(template.render("templates/" .. kernel.template .. ".cu.in", { k = sealed(kernel) }))
end

return kernel_text

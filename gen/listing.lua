-- The text of `moonkiln list`.

local arch = require("gen.arch")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")

local listing = {}

---@param rows string[][]
---@return string
local function align(rows)
  local widths = {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] = math.max(widths[column] or 0, #cell)
    end
  end
  local lines = tables.map(rows, function(row)
    local line = ""
    for column, cell in ipairs(row) do
      line = line .. cell .. (column < #row and (" "):rep(widths[column] - #cell + 2) or "\n")
    end
    return line
  end)
  return table.concat(lines)
end

---@param declared Parameter
---@return string
local function need(declared)
  if declared.default ~= nil and type(declared.default) ~= "function" then
    return ("default %s"):format(parameter.plain(declared.default))
  end
  return (declared.default or declared.optional) and "optional" or "required"
end

---@param bytes integer
---@return string
local function kilobytes(bytes)
  return ("%d KB"):format((bytes + 1023) // 1024)
end

---@return string text Every operation with its parameters, then every arch.
function listing.catalogue()
  local sections = tables.map(operations.all(), function(operation)
    local rows = tables.map(operation.parameters, function(declared)
      local about = ("%s (%s)"):format(declared.about, parameter.legal_values(declared))
      return { "  " .. declared.name, need(declared), about }
    end)
    local families = table.concat(operation.families, ", ")
    return ("%s: %s (families: %s)\n%s"):format(operation.name, operation.summary, families, align(rows))
  end)
  local rows = tables.map(arch.all(), function(target)
    return { target.name, kilobytes(target.shared_limit), table.concat(target.families, ", ") }
  end)
  sections[#sections + 1] = align(tables.join({ { "arch", "shared memory", "families" } }, rows))
  return table.concat(sections, "\n")
end

---@param kernels Kernel[]
---@return string
function listing.kernels(kernels)
  local rows = tables.map(kernels, function(kernel)
    local traits = tables.map(tables.sorted_keys(kernel.traits or {}), function(name)
      return ("%s=%s"):format(name, parameter.plain(kernel.traits[name]))
    end)
    local shared = kilobytes(kernel.shared_bytes or 0)
    return { kernel.name, kernel.arch.name, kernel.family, tostring(kernel.threads), shared, table.concat(traits, " ") }
  end)
  return align(tables.join({ { "kernel", "arch", "family", "threads", "shared", "traits" } }, rows))
end

return listing

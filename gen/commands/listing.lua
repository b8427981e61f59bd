-- The text of `moonkiln list`.

local arch = require("gen.arch")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")

local listing = {}

---@param rows string[][]
---@return string
function listing.align(rows)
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
    local hook = operations.hook(operation, "shape")
    local shape = hook and ("  --shape: %s\n"):format(table.concat(tables.names(hook.parameters), ", ")) or ""
    local rows = tables.map(operation.parameters, function(declared)
      local about = ("%s (%s)"):format(declared.about, parameter.legal_values(declared))
      return { "  " .. declared.name, need(declared), about }
    end)
    local families = table.concat(operation.families, ", ")
    return ("%s: %s (families: %s)\n%s"):format(
      operation.name,
      operation.summary,
      families,
      listing.align(rows) .. shape
    )
  end)
  local rows = tables.map(arch.all(), function(target)
    return { target.name, kilobytes(target.shared_limit), table.concat(target.families, ", ") }
  end)
  sections[#sections + 1] = listing.align(tables.join({ { "arch", "shared memory", "families" } }, rows))
  return table.concat(sections, "\n")
end

---@param kernels Kernel[]
---@param images table<string, ImageFacts> Of those that have been compiled.
---@return string
function listing.kernels(kernels, images)
  local rows = tables.map(kernels, function(kernel)
    local traits = tables.map(tables.sorted_keys(kernel.traits or {}), function(name)
      return ("%s=%s"):format(name, parameter.plain(kernel.traits[name]))
    end)
    local shared = kilobytes(kernel.shared_bytes or 0)
    local image = images[kernel.name]
    return tables.join(
      { kernel.name, kernel.arch.name, kernel.family, tostring(kernel.threads), shared },
      image and { tostring(image.registers), kilobytes(image.bytes) } or { "-", "-" },
      { table.concat(traits, " ") }
    )
  end)
  local titles = { "kernel", "arch", "family", "threads", "shared", "registers", "image", "traits" }
  return listing.align(tables.join({ titles }, rows))
end

return listing

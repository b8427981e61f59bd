-- Expands a manifest's lists into variants, and asks each operation for their kernels.

local arch = require("gen.arch")
local fault = require("gen.fault")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")

---@class Variant One value for the arch, the family and each parameter of an operation.
---@field op string
---@field arch Arch
---@field family string
---@field place string? Where it was asked for.
---@field stands_in_for string? The opt-in family that was asked for, and does not cover it.
---@field [string] any

---@class Kernel
---@field name string Without the prefix.
---@field template string
---@field threads integer
---@field blocks_per_sm integer
---@field shared_bytes integer
---@field tensor_columns integer? Of tensor memory, as allocated.
---@field traits table<string, any>
---@field extra_gencode string[]? Targets to embed besides those of its arch.
---@field role string? What a helper kernel does; nil for a main kernel.
---@field helper_names string[]? Of a main kernel: the helpers that came with it.
---@field tuned_only boolean? Dispatch takes it only for the shapes on which it won.
---@field aliases string[]? The released names of kernels that it succeeds.
---@field op string
---@field arch Arch
---@field family string
---@field variant Variant
---@field [string] any

local variants = {}

variants.LIMIT = 2000

---@param operation Operation
---@return string[] keys What tells one variant of it from another.
function variants.keys(operation)
  return tables.join({ "arch", "family" }, tables.names(operation.parameters))
end

---@param operation Operation
---@param target Arch
---@return string[] families The default first.
function variants.families(operation, target)
  return tables.map(target.families, function(family)
    return tables.index_of(operation.families, family) and family or nil
  end)
end

---@param request Request
---@return table<string, any>[] combinations
local function combine(request)
  local combinations = { {} }
  for _, key in ipairs(variants.keys(request.operation)) do
    if request.choices[key] then
      local wider = {}
      for _, combination in ipairs(combinations) do
        for _, value in ipairs(request.choices[key]) do
          wider[#wider + 1] = tables.copy(combination)
          wider[#wider][key] = value
        end
      end
      combinations = wider
    end
  end
  return combinations
end

---@param operation Operation
---@param family string
---@param variant Variant
---@return boolean
local function covers(operation, family, variant)
  local test = operation.covers and operation.covers[family]
  return not test or test(variant)
end

---Fills in the parameters that were left out, and the first family that covers them.
---@param variant Variant
---@param operation Operation
local function complete(variant, operation)
  local families = variants.families(operation, variant.arch)
  if #families == 0 then
    local served = tables.map(arch.all(), function(target)
      return variants.families(operation, target)[1] and target.name
    end)
    fault.raise("%s has no kernel for %s; legal values: %s", variant.op, variant.arch.name, table.concat(served, ", "))
  end
  if variant.family and not tables.index_of(families, variant.family) then
    local legal = table.concat(families, ", ")
    fault.raise("%s on %s has no family %s; legal values: %s", variant.op, variant.arch.name, variant.family, legal)
  end
  for _, declared in ipairs(operation.parameters) do
    if variant[declared.name] == nil then
      variant[declared.name] = parameter.default(declared, variant)
    end
    if variant[declared.name] == nil and not declared.optional then
      fault.raise("%s needs %s; legal values: %s", variant.op, declared.name, parameter.legal_values(declared))
    end
  end
  for _, family in ipairs(families) do
    variant.family = variant.family or covers(operation, family, variant) and family or nil
  end
  variant.family = variant.family or families[1]
end

---Completes a combination. Where an opt-in family is asked for and has no kernel, the GPU's default family serves.
---@param combination table<string, any>
---@param operation Operation
---@return Variant
local function resolve(combination, operation)
  local family = combination.family
  local is_opt_in = tables.index_of(combination.arch.families, family) and arch.family(family).opt_in
  local variant = tables.copy(combination)
  if not is_opt_in or tables.index_of(operation.families, family) then
    complete(variant, operation)
    if not is_opt_in or covers(operation, family, variant) then
      return variant
    end
  end
  variant = tables.copy(combination)
  variant.family, variant.stands_in_for = nil, family
  complete(variant, operation)
  return variant
end

---Equal for equal variants, and in their order when compared as text.
---@param variant Variant
---@return string
function variants.identity(variant)
  local parts = { variant.op, ("%02d"):format(tables.index_of(arch.all(), variant.arch)), variant.family }
  for _, declared in ipairs(assert(operations.find(variant.op)).parameters) do
    local value = parameter.plain(variant[declared.name])
    parts[#parts + 1] = value == nil and "" or (math.type(value) == "integer" and "%012d" or "%s"):format(value)
  end
  return table.concat(parts, " ")
end

---@param manifest Manifest
---@return Variant[] variants Distinct, and in an order that does not depend on the manifest's.
function variants.expand(manifest)
  local by_key, total = {}, 0
  for _, request in ipairs(manifest.requests) do
    local count = 1.0
    for _, values in pairs(request.choices) do
      count = count * #values
    end
    total = total + count
    if total > variants.LIMIT then
      fault.raise_at(request.place, "this makes %.0f variants, over the limit of %d", total, variants.LIMIT)
    end
    for _, combination in ipairs(combine(request)) do
      combination.op, combination.place = request.operation.name, request.place
      local variant = fault.within(request.place, resolve, combination, request.operation)
      local key = variants.identity(variant)
      by_key[key] = by_key[key] or variant
    end
  end
  return tables.map(tables.sorted_keys(by_key), function(key)
    return by_key[key]
  end)
end

---What tells how a kernel was asked for. A manifest may name a tile that is also the tuned choice.
local INCIDENTAL = { variant = true, aliases = true, speed = true }

---Whether two descriptions hold the same data. Functions cannot be compared, and count as equal.
---@param a any
---@param b any
---@param visited table<table, table>
---@return boolean
local function is_alike(a, b, visited)
  if type(a) ~= "table" or type(b) ~= "table" then
    return a == b or (type(a) == "function" and type(b) == "function")
  elseif a == b or visited[a] == b then
    return true
  end
  visited[a] = b
  for _, side in ipairs({ a, b }) do
    for key in pairs(side) do
      if not INCIDENTAL[key] and not is_alike(rawget(a, key), rawget(b, key), visited) then
        return false
      end
    end
  end
  return true
end

---@param described table A kernel as its operation gave it.
---@param variant Variant
---@param fellows table[] All the kernels of that variant.
---@return Kernel
local function adopt(described, variant, fellows)
  local kernel = tables.copy(described)
  if (described.role or variant.op) == variant.op then
    kernel.helper_names = tables.map(fellows, function(fellow)
      return (fellow.role or variant.op) ~= variant.op and fellow.name or nil
    end)
  end
  for key, value in pairs({ op = variant.op, arch = variant.arch, family = variant.family, variant = variant }) do
    kernel[key] = kernel[key] or value
  end
  if (kernel.shared_bytes or 0) > kernel.arch.shared_limit then
    local format = "%s needs %d bytes of shared memory, but %s allows at most %d; choose a smaller tile"
    fault.raise_at(variant.place, format, kernel.name, kernel.shared_bytes, kernel.arch.name, kernel.arch.shared_limit)
  end
  local columns = kernel.tensor_columns and kernel.tensor_columns * kernel.blocks_per_sm
  if columns and columns > arch.TENSOR_COLUMNS then
    local format = "%s needs %d columns of tensor memory, but an SM has %d; choose a smaller tile"
    fault.raise_at(variant.place, format, kernel.name, columns, arch.TENSOR_COLUMNS)
  end
  return setmetatable(kernel, getmetatable(described))
end

---@param list Variant[]
---@return Variant[] list Each variant, followed by those of other operations that its calls launch.
local function with_those_used(list)
  local all = {}
  for _, variant in ipairs(list) do
    local uses = assert(operations.find(variant.op)).uses
    all[#all + 1] = variant
    for _, used in ipairs(uses and uses(variant) or {}) do
      used.arch, used.family, used.place = variant.arch, variant.family, variant.place
      all[#all + 1] = used
    end
  end
  return all
end

---@param kernel Kernel
---@param names string[]
local function add_aliases(kernel, names)
  for _, name in ipairs(names) do
    if not tables.index_of(kernel.aliases or {}, name) then
      kernel.aliases = tables.join(kernel.aliases or {}, { name })
    end
  end
end

---@param list Variant[]
---@return Kernel[] kernels In the variants' order; a helper that several share comes once.
function variants.kernels(list)
  local kernels, position, first_described = {}, {}, {}
  for _, variant in ipairs(with_those_used(list)) do
    local fellows = fault.within(variant.place, assert(operations.find(variant.op)).kernels, variant)
    for _, described in ipairs(fellows) do
      local kernel = adopt(described, variant, fellows)
      local index = position[kernel.name]
      if not index then
        kernels[#kernels + 1] = kernel
        position[kernel.name], first_described[kernel.name] = #kernels, described
      elseif not is_alike(described, first_described[kernel.name], {}) then
        fault.raise_at(variant.place, "two different kernels would be named %s; ask for only one", kernel.name)
      elseif not arch.family(kernel.family).cc and arch.family(kernels[index].family).cc then
        kernels[index] = kernel -- It alone runs on every GPU that needs this helper.
      else
        add_aliases(kernels[index], kernel.aliases or {})
      end
    end
  end
  return kernels
end

return variants

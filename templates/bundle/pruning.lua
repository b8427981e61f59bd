--- Which macros take which kernels out of a bundle. A kernel is known by its tags, such as BF16 or HEAD_DIM_64:
--- MOONKILN_NO_<tag> drops every kernel that has the tag, and MK_HAS_<tag> tells whether one is left.
local dtype = require("gen.dtype")
local tables = require("gen.tables")

local pruning = {}

---@param kernel Kernel
---@return string[] tags its op, arch and head dim, and every dtype that it reads or writes
function pruning.tags(kernel)
  local traits, tags = kernel.traits or {}, { kernel.op, kernel.arch.name }
  tags[#tags + 1] = traits.head_dim and "head_dim_" .. traits.head_dim
  local used = {}
  for _, value in pairs(traits) do
    used[value] = true
  end
  for _, element in ipairs(dtype.all()) do
    tags[#tags + 1] = used[element] and element.name or nil
  end
  return tables.map(tags, string.upper)
end

---@param kernel Kernel
---@return string
local function condition_of(kernel)
  local tests = tables.map(pruning.tags(kernel), function(tag)
    return "defined(MOONKILN_NO_" .. tag .. ")"
  end)
  return "!(" .. table.concat(tests, " || ") .. ")"
end

--- A helper kernel stays as long as any main kernel that came with it does.
---@param kernel Kernel
---@param kernels Kernel[] all of its bundle
---@return string condition for #if
function pruning.condition(kernel, kernels)
  if kernel.helper_names then
    return condition_of(kernel)
  end
  local reasons = {}
  for _, main in ipairs(kernels) do
    if tables.index_of(main.helper_names or {}, kernel.name) then
      reasons[condition_of(main)] = true
    end
  end
  return next(reasons) and table.concat(tables.sorted_keys(reasons), " || \\\n") or "1"
end

---@param kernels Kernel[]
---@return table<string, string[]> names of the main kernels, by tag
function pruning.holders(kernels)
  local holders = {}
  for _, kernel in ipairs(kernels) do
    for _, tag in ipairs(kernel.helper_names and pruning.tags(kernel) or {}) do
      holders[tag] = holders[tag] or {}
      table.insert(holders[tag], kernel.name)
    end
  end
  return holders
end

return pruning

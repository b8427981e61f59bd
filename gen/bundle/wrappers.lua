--- Emits the PTX wrappers that some kernels use, and no others. In templates/ptx/, blank lines part the wrappers.
local assets = require("gen.assets")
local fault = require("gen.fault")
local tables = require("gen.tables")
local template = require("gen.template")

local wrappers = {}

--- Lets a template define a whole family of wrappers: iterates over the captures of each name that matches.
---@param names string[]
---@param pattern string
---@return fun(): string?
local function matching(names, pattern)
  local index = 0
  return function()
    repeat
      index = index + 1
    until not names[index] or names[index]:match("^" .. pattern .. "$")
    return (names[index] or ""):match("^" .. pattern .. "$")
  end
end

---@param sources string[] kernel text
---@return string header the text of kernels/ptx.cuh
function wrappers.header(sources)
  local missing = {}
  for _, source in ipairs(sources) do
    for name in source:gmatch("%f[%w_](ptx_[%w_]+)%(") do
      missing[name] = true
    end
  end
  local names, definitions = tables.sorted_keys(missing), {}
  local function wanted(pattern)
    return matching(names, pattern)
  end
  for _, path in ipairs(assets.list("templates/ptx/")) do
    for paragraph in (template.render(path, { wanted = wanted }) .. "\n"):gmatch("(.-)\n\n") do
      local name = paragraph:match("MK_DEVICE [^(]-(ptx_[%w_]+)%(")
      if missing[name] then
        missing[name] = nil
        definitions[#definitions + 1] = paragraph
      end
    end
  end
  if next(missing) then
    fault.raise("templates/ptx/ does not define %s", table.concat(tables.sorted_keys(missing), ", "))
  end
  return template.render("templates/bundle/ptx.cu.in", { definitions = definitions })
end

return wrappers

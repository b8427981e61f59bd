--- Turns a list of kernels into the text of a bundle's files.
local fault = require("gen.fault")
local headers = require("gen.bundle.headers")
local kernel_text = require("gen.bundle.kernel_text")
local pruning = require("templates.bundle.pruning")
local tables = require("gen.tables")
local template = require("gen.template")
local version = require("gen.version")
local wrappers = require("gen.bundle.wrappers")

local bundle = {}

---@class BundleSpec
---@field prefix string
---@field kernels Kernel[]
---@field rules TunedRule[]?

---@class Row A kernel as the dispatch table has it.
---@field kernel Kernel
---@field symbol string
---@field role string
---@field gencode string nvcc's flags for its targets
---@field trait_type string?
---@field trait_values string the C initialiser
---@field trait_text string as in mk_kernel_info

---@param kernel Kernel
---@return string[] flags
function bundle.gencode(kernel)
  return tables.join(kernel.arch.gencode[kernel.family], kernel.extra_gencode or {})
end

--- A kernel's traits fill the struct mki_<role>_traits of its operation's header, which alone fixes their order.
---@param kernel Kernel
---@param prefix string
---@param host string
---@return Row
local function row_of(kernel, prefix, host)
  local role = kernel.role or kernel.op
  local trait_type = "mki_" .. role .. "_traits"
  local fields, traits = headers.fields(host, trait_type), kernel.traits or {}
  for name in pairs(traits) do
    if not tables.index_of(fields or {}, name) then
      fault.raise("%s has the trait %s, which %s lacks", kernel.name, name, trait_type)
    end
  end
  local values, texts = {}, {}
  for index, name in ipairs(fields or {}) do
    local trait = traits[name] == true and 1 or traits[name] or 0
    values[index] = type(trait) == "table" and trait.enum or trait
    texts[index] = name .. "=" .. (type(trait) == "table" and trait.name or trait)
  end
  return {
    kernel = kernel,
    symbol = prefix .. "mk_" .. kernel.name,
    role = role,
    gencode = table.concat(bundle.gencode(kernel), " "),
    trait_type = fields and trait_type,
    trait_values = table.concat(values, ", "),
    trait_text = table.concat(texts, " "),
  }
end

---@param spec BundleSpec
---@return table<string, any> names what the templates of templates/bundle/ see
local function names_for(spec)
  local parts = headers.parts()
  return {
    version = version,
    prefix = spec.prefix,
    parts = parts,
    functions = headers.functions(parts.api.text),
    rows = tables.map(spec.kernels, function(kernel)
      return row_of(kernel, spec.prefix, parts.host.text)
    end),
    conditions = pruning.conditions(spec.kernels),
    holders = pruning.holders(spec.kernels),
    rules = spec.rules or {},
    images = false,
  }
end

---@param names table<string, any>
---@return table<string, string> files those under kernels/
local function kernel_files(names)
  local files, bodies = {}, {}
  for index, row in ipairs(names.rows) do
    bodies[index] = kernel_text.render(row.kernel)
    local own = setmetatable({ row = row, body = bodies[index] }, { __index = names })
    files["kernels/" .. row.kernel.name .. ".cuh"] = template.render("templates/bundle/kernel.cu.in", own)
  end
  files["kernels/ptx.cuh"] = wrappers.header(bodies)
  files["kernels/params.h"] = template.render("templates/bundle/params.h.in", names)
  return files
end

--- What compiling one kernel needs. It is the same whatever else a bundle holds, so the result can be cached.
---@param kernel Kernel
---@param prefix string
---@return table<string, string> files by relative path
function bundle.unit_files(kernel, prefix)
  return kernel_files(names_for({ prefix = prefix, kernels = { kernel } }))
end

---@param spec BundleSpec
---@return table<string, string> files by relative path
function bundle.source_files(spec)
  local names = names_for(spec)
  local files = kernel_files(names)
  for _, name in ipairs({ "moonkiln.h", "moonkiln.cmake", "moonkiln.ninja" }) do
    files[name] = template.render("templates/bundle/" .. name .. ".in", names)
  end
  return files
end

local IMAGE_PIECE = 4000 -- MKI_IMAGE_PIECE

---@type table<string, string>
local ESCAPES = {}
for byte = 0, 255 do
  ESCAPES[string.char(byte)] = ("\\%03o"):format(byte)
end

--- Rows of string literals, which compile many times faster than a list of numbers.
---@param image string
---@return string
local function literals(image)
  local rows = {}
  for first = 1, #image, IMAGE_PIECE do
    rows[#rows + 1] = '"' .. image:sub(first, first + IMAGE_PIECE - 1):gsub('[%c"?\\\128-\255]', ESCAPES) .. '",'
  end
  return table.concat(rows, "\n")
end

---@param spec BundleSpec
---@param images table<string, Image> by kernel name
---@return table<string, string> files by relative path
function bundle.embedded_files(spec, images)
  local names = names_for(spec)
  names.images = {}
  for name, image in pairs(images) do
    names.images[name] = { bytes = #image.fatbin, literals = literals(image.fatbin) }
  end
  return { ["moonkiln.h"] = template.render("templates/bundle/moonkiln.h.in", names) }
end

return bundle

--- Turns a list of kernels into the text of a bundle's files.
local api = require("gen.bundle.api")
local fault = require("gen.fault")
local headers = require("gen.bundle.headers")
local host_code = require("gen.bundle.host_code")
local kernel_text = require("gen.bundle.kernel_text")
local tables = require("gen.tables")
local template = require("gen.template")
local version = require("gen.version")
local wrappers = require("gen.bundle.wrappers")

local bundle = {}

---@class BundleSpec
---@field prefix string
---@field kernels Kernel[]
---@field rules TunedRule[]?
---@field operations string[]? whose host code it carries; by default, those of its kernels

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
---@return Row
local function row_of(kernel, prefix)
  local role = kernel.role or kernel.op
  local trait_type = "mki_" .. role .. "_traits"
  local fields, traits = host_code.fields(trait_type), kernel.traits or {}
  for name in pairs(traits) do
    if not tables.index_of(tables.names(fields or {}), name) then
      fault.raise("%s has the trait %s, which %s lacks", kernel.name, name, trait_type)
    end
  end
  local values, texts = {}, {}
  for index, field in ipairs(fields or {}) do
    local trait = traits[field.name] == true and 1 or traits[field.name] or 0
    local cast = trait == 0 and not (field.pointers or field.count) and api.is_enum(field.type) -- which C++ needs
    values[index] = type(trait) == "table" and trait.enum or cast and ("(%s)0"):format(field.type) or trait
    texts[index] = field.name .. "=" .. (type(trait) == "table" and trait.name or trait)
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
  return {
    version = version,
    prefix = spec.prefix,
    kernels = spec.kernels,
    rows = tables.map(spec.kernels, function(kernel)
      return row_of(kernel, spec.prefix)
    end),
    params = headers.join("params"),
  }
end

--- An operation may borrow a kernel from another's folder, whose host code then knows how to launch it.
---@param kernels Kernel[]
---@return string[]
local function folders_of(kernels)
  local folders = {}
  for _, kernel in ipairs(kernels) do
    folders[kernel.op], folders[kernel.variant.op], folders[kernel.template:match("^[^/]+")] = true, true, true
  end
  return tables.sorted_keys(folders)
end

---@param spec BundleSpec
---@param embedded { images: table<string, table>, toolkit: integer }?
---@return string text of moonkiln.h
local function header_of(spec, embedded)
  local names = names_for(spec)
  names.api, names.prototypes = headers.join("api"), api.prototypes()
  for _, row in ipairs(names.rows) do
    if tables.index_of(tables.names(names.prototypes), "mk_" .. row.kernel.name) then
      fault.raise("the kernel %s would have the symbol of a public function; rename it", row.kernel.name)
    end
  end
  names.host =
    { includes = headers.join("host").includes, text = host_code.of(spec.operations or folders_of(spec.kernels)) }
  names.rules, names.embedded = spec.rules or {}, embedded or false
  return template.render("templates/bundle/moonkiln.h.in", names)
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
  files["moonkiln.h"] = header_of(spec)
  for _, name in ipairs({ "moonkiln.cmake", "moonkiln.ninja" }) do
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
---@param toolkit integer? the version of the nvcc that made them, as CUDA_VERSION counts
---@return table<string, string> files by relative path
function bundle.embedded_files(spec, images, toolkit)
  local embedded = { images = {}, toolkit = toolkit or 0 }
  for name, image in pairs(images) do
    embedded.images[name] = { bytes = #image.fatbin, literals = literals(image.fatbin) }
  end
  return { ["moonkiln.h"] = header_of(spec, embedded) }
end

return bundle

-- Turns manifests into object files. Each kernel is its own unit, in a folder named after its text,
-- so that it compiles once however many bundles hold it, and editing one rebuilds no other.

local arch = require("gen.arch")
local bundle = require("gen.bundle.sources")
local files = require("host.files")
local graph = require("tools.build.graph")
local manifest = require("gen.manifest.reader")
local record = require("gen.bundle.record")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

---@class Backend
---@field name "emulator"|"gpu"
---@field host Arch? The GPU that will run the kernels, if it is known; it is spared compiling PTX.

---@class Selection What goes into a bundle.
---@field prefix string
---@field variants Variant[]

local units = {}

units.DEFAULT_MANIFEST = "templates/default.lua"

---@type table<string, string> The source file of each kernel that has been written in this run.
local source_of = {}

---@param path string
---@param only string? Keeps the variants that have a kernel whose name matches this Lua pattern.
---@return Selection
function units.select(path, only)
  local wanted = manifest.read(path)
  local kept = tables.map(variants.expand(wanted), function(variant)
    for _, kernel in ipairs(variants.kernels({ variant })) do
      if kernel.name:find(only or "") then
        return variant
      end
    end
    return nil
  end)
  return { prefix = wanted.prefix, variants = kept }
end

---@param kernel Kernel
---@param prefix string
---@return string path
local function write_unit(kernel, prefix)
  local key = prefix .. variants.identity(kernel.variant) .. kernel.name
  if not source_of[key] then
    local texts = bundle.unit_files(kernel, prefix)
    local folder = "build/units/" .. files.sha256(record.encode(texts)):sub(1, 12)
    graph.write_sources(folder, texts)
    source_of[key] = ("%s/kernels/%s.cuh"):format(folder, kernel.name)
  end
  return source_of[key]
end

---@param kernel Kernel
---@param prefix string
---@param backend Backend
---@return string object
function units.kernel_object(kernel, prefix, backend)
  local source = write_unit(kernel, prefix)
  local stem = source:gsub("kernels/(.*)%.cuh$", "%1")
  if backend.name == "emulator" then
    return graph.add("emulated_kernel", stem .. ".emulator.o", { source })
  end
  local target = backend.host and backend.host.gencode[kernel.family] and backend.host or kernel.arch
  local flags = table.concat(target.gencode[kernel.family], " ")
  return graph.add("gpu_kernel", ("%s.sm_%d.o"):format(stem, target.cc), { source }, flags)
end

---A CUDA file that is not part of a bundle. It is for Hopper, unless it is named after tcgen05.
---@param source string
---@param object string
---@param flags string
---@param backend Backend
---@return string object
function units.cuda_object(source, object, flags, backend)
  if backend.name == "emulator" then
    return graph.add("emulated_kernel", object, { source }, flags)
  end
  local gencode = source:find("tcgen05[^/]*$") and arch.parse("sm_100a").gencode.tcgen05
    or arch.parse("sm_90a").gencode.wgmma
  return graph.add("gpu_kernel", object, { source }, flags .. " " .. gencode[1])
end

---Writes a bundle under `folder`/bundle.
---@param selection Selection
---@param folder string
---@return BundleSpec
function units.write_bundle(selection, folder)
  local spec = { prefix = selection.prefix, kernels = variants.kernels(selection.variants) }
  graph.write_sources(folder .. "/bundle", bundle.source_files(spec))
  return spec
end

---@param selection Selection
---@param folder string
---@param backend Backend
---@return string[] objects Its host code, then its kernels.
function units.bundle_objects(selection, folder, backend)
  local spec = units.write_bundle(selection, folder)
  local host_object = ("%s/%s/moonkiln.o"):format(folder, backend.name)
  -- Optimising sanitised code takes several times as long, and no emulated test spends its time here.
  local flags = backend.name == "emulator" and "$emulated $host_sanitizers -O0" or ""
  graph.add("host_object", host_object, { folder .. "/bundle/moonkiln.h" }, flags)
  return tables.join(
    { host_object },
    tables.map(spec.kernels, function(kernel)
      return units.kernel_object(kernel, spec.prefix, backend)
    end)
  )
end

return units

-- Finds the test suites, and says how each is built. A suite is a folder under tests/ that holds:
--   *.c            Criterion tests, linked into one program
--   sweep.c        among them; its test `sweep` is run again, short, with threads in random orders
--   manifest.lua   its bundle; with one it also gets tests/support/, and runs on either back end
--   generate.lua   returns more sources, as { [path] = text }; it too makes the suite use a back end
--   *.cu           more kernels
--   emulator_only  an empty file that keeps it off the GPU
--   test_*         executables, each one test: status 0 passes, 77 is a skip
--   when_idle      an empty file; in a run of everything, those executables run beside the other suites
--   kit            an executable that adds to the GPU kit whose folder it is given
-- A suite that includes a header from tests/attention/ is linked with that folder too.

local disk = require("gen.disk")
local fault = require("gen.fault")
local graph = require("tools.build.graph")
local lfs = require("lfs")
local tables = require("gen.tables")
local units = require("tools.build.units")

---@class Suite
---@field name string
---@field sources string[]
---@field scripts string[]
---@field manifest string?
---@field generator string?
---@field has_kernels boolean
---@field has_sweep boolean
---@field runs_on_gpu boolean
---@field runs_when_idle boolean

local suites = {}

local NOT_SUITES = { "attention", "emulator", "support" }
local SHARED_HOME = "build/suites/shared"

---@param folder string
---@param pattern string
---@return string[] paths
local function files_in(folder, pattern)
  return tables.map(disk.list(folder), function(name)
    return name:match(pattern) and folder .. "/" .. name or nil
  end)
end

---@param name string
---@return Suite?
local function describe(name)
  local folder = "tests/" .. name
  local suite = {
    name = name,
    sources = files_in(folder, "%.c$"),
    has_sweep = disk.kind(folder .. "/sweep.c") ~= nil,
    runs_when_idle = disk.kind(folder .. "/when_idle") ~= nil,
    manifest = files_in(folder, "^manifest%.lua$")[1],
    generator = files_in(folder, "^generate%.lua$")[1],
    scripts = tables.map(files_in(folder, "^test_"), function(path)
      return lfs.attributes(path, "mode") == "file" and lfs.attributes(path, "permissions"):find("^..x") and path or nil
    end),
  }
  suite.has_kernels = #suite.sources > 0 and (suite.manifest or suite.generator) ~= nil
  suite.runs_on_gpu = suite.has_kernels and not disk.kind(folder .. "/emulator_only")
  return not tables.index_of(NOT_SUITES, name) and #suite.sources + #suite.scripts > 0 and suite or nil
end

---@param names string[] Empty for all.
---@return Suite[]
function suites.find(names)
  local all = tables.map(disk.list("tests"), describe)
  if #names == 0 then
    return all
  end
  return tables.map(names, function(name)
    local index = tables.index_of(tables.names(all), (name:gsub("^tests/", ""):gsub("/$", "")))
    return all[index or fault.unknown("suite", name, tables.names(all))]
  end)
end

---@param list Suite[]
---@param only string? See `units.select`.
---@return Variant[] variants Those of the tcgen05 family that these suites run on a GPU.
function suites.tcgen05_variants(list, only)
  local found = {}
  for _, suite in ipairs(list) do
    if suite.runs_on_gpu and suite.manifest then
      found = tables.join(found, units.select(suite.manifest, only).variants)
    end
  end
  return tables.map(found, function(variant)
    return variant.family == "tcgen05" and variant or nil
  end)
end

---@param source string
---@param folder string
---@return string
local function object_path(source, folder)
  return ("%s/%s.o"):format(folder, (source:gsub("^tests/", ""):gsub("^.*/generated/", "")))
end

---@return string library The emulator, as a libcuda.so.1.
function suites.emulator()
  local objects = {}
  for _, part in ipairs(files_in("tests/emulator", ".")) do
    for _, source in ipairs(files_in(part, "%.cpp$")) do
      objects[#objects + 1] = graph.add("emulator_object", object_path(source, "build"), { source })
    end
  end
  return graph.add("emulator_library", "build/emulator/libcuda.so.1", objects)
end

---@param suite Suite
---@param folder string
---@return string[] paths Of the CUDA files among what its generate.lua returns.
local function write_generated(suite, folder)
  local texts = suite.generator and dofile(suite.generator) or {}
  graph.write_sources(folder, texts)
  return tables.map(tables.sorted_keys(texts), function(path)
    return path:match("%.cu$") and folder .. "/" .. path or nil
  end)
end

---@param home string A suite's folder under build/.
---@return string flags
local function includes_of(home)
  return ("-I%s/bundle -I%s/generated -Itests"):format(home, home)
end

---@param suite Suite
---@param backend Backend
---@param pattern string? Keeps the files whose path matches.
---@return string[] objects Of its own and its generated CUDA files.
function suites.cuda_objects(suite, backend, pattern)
  local home = "build/suites/" .. suite.name
  local sources = tables.join(files_in("tests/" .. suite.name, "%.cu$"), write_generated(suite, home .. "/generated"))
  return tables.map(sources, function(source)
    local object = object_path(source, home .. "/" .. backend.name)
    return source:find(pattern or "") and units.cuda_object(source, object, includes_of(home), backend) or nil
  end)
end

---@param suite Suite One without kernels.
---@return string program
function suites.host_program(suite)
  local folder = "build/suites/" .. suite.name .. "/host"
  local objects = tables.map(suite.sources, function(source)
    return graph.add("test_object", object_path(source, folder), { source })
  end)
  return graph.add("host_program", folder .. "/test", objects)
end

---@param suite Suite
---@return boolean
local function uses_attention(suite)
  for _, path in ipairs(files_in("tests/" .. suite.name, "%.[ch]$")) do
    if disk.read(path):find('#include "attention/', 1, true) then
      return true
    end
  end
  return false
end

---Every suite and back end takes the same objects. They have no sanitizer, since the references run in them.
---@param suite Suite
---@return string[] objects Of the test code that it shares with other suites.
local function shared_objects(suite)
  units.write_bundle(units.select("tests/support/manifest.lua"), SHARED_HOME)
  local attention = uses_attention(suite) and files_in("tests/attention", "%.c$") or {}
  return tables.map(tables.join(files_in("tests/support", "%.c$"), attention), function(source)
    return graph.add("test_object", object_path(source, SHARED_HOME), { source }, includes_of(SHARED_HOME))
  end)
end

---@param suite Suite One with kernels.
---@param backend Backend
---@param only string? See `units.select`.
---@return string program
function suites.program(suite, backend, only)
  local home = "build/suites/" .. suite.name
  local folder, is_emulated = home .. "/" .. backend.name, backend.name == "emulator"
  local inputs = {}
  if suite.manifest then
    local selection = units.select(suite.manifest, only)
    if #selection.variants == 0 then
      fault.raise("no kernel matches %s; see `build/moonkiln list %s`", only, suite.manifest)
    end
    inputs = tables.join(units.bundle_objects(selection, home, backend), shared_objects(suite))
  end
  local flags = includes_of(home) .. (is_emulated and " $emulated" or "") .. (only and " -DSOME_KERNELS_ONLY" or "")
  for _, source in ipairs(suite.sources) do
    inputs[#inputs + 1] = graph.add("test_object", object_path(source, folder), { source }, flags)
  end
  inputs = tables.join(inputs, suites.cuda_objects(suite, backend))
  inputs[#inputs + 1] = is_emulated and suites.emulator() or nil
  return graph.add(is_emulated and "emulated_program" or "gpu_program", folder .. "/test", inputs)
end

return suites

-- Makes a GPU kit, or one shared library. See tools/kit.

local arch = require("gen.arch")
local argparse = require("argparse")
local disk = require("gen.disk")
local fault = require("gen.fault")
local graph = require("tools.build.graph")
local nvcc = require("gen.bundle.nvcc")
local shell = require("tools.build.shell")
local suites = require("tools.build.suites")
local tables = require("gen.tables")
local units = require("tools.build.units")

local DEFAULT_KIT = "build/gpu-kit"
local LIBRARY_HOME, TCGEN05_HOME = "build/library", "build/library-tcgen05"
---Every GPU host has these, and they must match its own system.
local HOST_LIBRARIES = { "c", "m", "dl", "rt", "pthread", "anl", "resolv", "stdc++", "gcc_s", "cuda" }

---@param targets string[]
local function build(targets)
  if not graph.build(targets) then
    fault.raise("the build failed")
  end
end

---@param binary string
---@param destination string
local function install(binary, destination)
  disk.make_folder(disk.parent(destination))
  shell.must({ "strip", "--strip-unneeded", binary, "-o", destination })
end

---@param selection Selection
---@param backend Backend
---@param home string
---@return string library
local function describe_library(selection, backend, home)
  if #selection.variants == 0 then
    fault.raise("no kernel is left for libmoonkiln.so")
  end
  return graph.add("gpu_library", home .. "/libmoonkiln.so", units.bundle_objects(selection, home, backend))
end

---@param list Variant[]
---@return table<string, boolean>
local function operations_in(list)
  local present = {}
  for _, variant in ipairs(list) do
    present[variant.op] = true
  end
  return present
end

---The default variants of the operations that these suites test. One that has none gets its suite's.
---@param chosen Suite[]
---@param only string?
---@return Selection
local function select_for_suites(chosen, only)
  local tested = {}
  for _, suite in ipairs(chosen) do
    tested = tables.join(tested, suite.manifest and units.select(suite.manifest, only).variants or {})
  end
  local defaults = units.select(units.DEFAULT_MANIFEST, only).variants
  local is_tested, has_defaults = operations_in(tested), operations_in(defaults)
  local kept = tables.map(defaults, function(variant)
    return is_tested[variant.op] and variant or nil
  end)
  local added = tables.map(tested, function(variant)
    return not has_defaults[variant.op] and variant or nil
  end)
  return { prefix = "", variants = tables.join(kept, added) }
end

---Copies the libraries that a binary needs, and those that they need.
---@param binary string
---@param folder string
local function copy_shared_libraries(binary, folder)
  local paths = assert(shell.output({ "ldd", binary }))
  for file, name in assert(shell.output({ "objdump", "-p", binary })):gmatch("NEEDED%s+(lib(%S-)%.so%S*)") do
    local copy = folder .. "/" .. file
    if name == "git2" then
      disk.make_folder(folder)
      shell.must({ "cc", "-shared", "-fPIC", "-s", "-Wl,-soname," .. file, "tools/build/plain_diff.c", "-o", copy })
    elseif not tables.index_of(HOST_LIBRARIES, name) then
      local path = assert(paths:match(file:gsub("%p", "%%%0") .. " => (/%S+)"), file)
      disk.write(copy, disk.read(path))
      copy_shared_libraries(path, folder)
    end
  end
end

---@param options table
---@param backend Backend
local function make_kit(options, backend)
  local chosen = tables.map(suites.find(options.suite), function(suite)
    return suite.runs_on_gpu and suite or nil
  end)
  local programs = tables.map(chosen, function(suite)
    return suites.program(suite, backend, options.only)
  end)
  local selection = #options.suite > 0 and select_for_suites(chosen, options.only)
    or units.select(units.DEFAULT_MANIFEST, options.only)
  local library = #selection.variants > 0 and describe_library(selection, backend, LIBRARY_HOME) or nil
  -- These have a library of their own, so that the other stays the default bundle.
  local tcgen05 = { prefix = "", variants = suites.tcgen05_variants(chosen, options.only) }
  local tcgen05_library = #tcgen05.variants > 0 and describe_library(tcgen05, backend, TCGEN05_HOME) or nil
  build(tables.join(programs, { library }, { tcgen05_library }))

  if not options.output then
    disk.remove_tree(DEFAULT_KIT)
  end
  local kit = options.output or DEFAULT_KIT
  for index, suite in ipairs(chosen) do
    install(programs[index], kit .. "/suites/" .. suite.name)
    copy_shared_libraries(programs[index], kit .. "/lib")
  end
  if library then
    install(library, kit .. "/libmoonkiln.so")
    disk.write(kit .. "/moonkiln.h", disk.read(LIBRARY_HOME .. "/bundle/moonkiln.h"))
  end
  if tcgen05_library then
    install(tcgen05_library, kit .. "/libtcgen05.so")
    disk.write(kit .. "/libtcgen05.h", disk.read(TCGEN05_HOME .. "/bundle/moonkiln.h"))
  end
  disk.make_folder(kit)
  shell.must({ "cp", "-RT", "tools/gpu-kit", kit })
  shell.must({ "cp", "-RLT", "tools/bench", kit .. "/benchmarks" })
  for _, suite in ipairs(suites.find(options.suite)) do
    local hook = ("tests/%s/kit"):format(suite.name)
    if disk.kind(hook) then
      shell.must({ hook, kit })
    end
  end
  print(("%s: copy it to a GPU host and run `test` or `bench` there"):format(kit))
end

local parser = argparse("tools/kit", "Builds tests and benchmarks for a GPU host that has no Lua or Criterion.")
parser:argument("suite", "Only these folders under tests/."):args("*")
parser:option("-o --output", "The kit's folder (default: " .. DEFAULT_KIT .. "), or the library's file.")
parser:option("--only", "Only the kernels whose names match this Lua pattern.")
parser:option("--host", "The GPU that gets machine code for every kernel; others compile PTX.", "sm_90a")
parser:option("--library", "Build only a shared library, from this manifest.")
local options = parser:parse({ ... })

if not nvcc.find() then
  fault.raise("a kit needs nvcc; put it on the PATH, or set NVCC or CUDA_HOME")
end
---@type Backend
local backend = { name = "gpu", host = arch.parse(options.host) }
if options.library then
  local library = describe_library(units.select(options.library, options.only), backend, LIBRARY_HOME)
  build({ library })
  install(library, options.output or "build/libmoonkiln.so")
else
  make_kit(options, backend)
end

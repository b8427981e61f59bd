-- Makes a GPU kit, or one shared library. See tools/kit.

local api = require("gen.bundle.api")
local arch = require("gen.arch")
local argparse = require("argparse")
local deferred = require("tools.build.deferred")
local disk = require("gen.disk")
local fault = require("gen.fault")
local graph = require("tools.build.graph")
local nvcc = require("gen.bundle.nvcc")
local record = require("gen.bundle.record")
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

---The benchmarks read the API from a bundle's record.
---@param folder string
---@param prefix string
local function write_record(folder, prefix)
  disk.write(folder .. "/" .. record.NAME, record.encode({}, nil, { prefix = prefix, api = api.as_json() }))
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

---Copies a shared library under its soname, and those that it needs.
---@param path string
---@param folder string
---@return string soname
local function copy_shared_library(path, folder)
  local headers, paths = assert(shell.output({ "objdump", "-p", path })), assert(shell.output({ "ldd", path }))
  local soname = headers:match("SONAME%s+(%S+)")
  disk.write(folder .. "/" .. soname, disk.read(path))
  for file, name in headers:gmatch("NEEDED%s+(lib(%S-)%.so%S*)") do
    if name == "git2" then
      local copy = folder .. "/" .. file
      shell.must({ "cc", "-shared", "-fPIC", "-s", "-Wl,-soname," .. file, "tools/build/plain_diff.c", "-o", copy })
    elseif not tables.index_of(HOST_LIBRARIES, name) then
      copy_shared_library(assert(paths:match(file:gsub("%p", "%%%0") .. " => (/%S+)"), file), folder)
    end
  end
  return soname
end

---@param options table
---@param backend Backend
---@return table<string, string> binaries The target that makes each, by its path in the kit.
local function describe_kit(options, backend)
  local binaries = {}
  local function add_library(name, selection, home)
    if #selection.variants > 0 then
      binaries[name] = describe_library(selection, backend, home)
    end
  end

  local chosen = tables.map(suites.find(options.suite), function(suite)
    return suite.runs_on_gpu and suite or nil
  end)
  for _, suite in ipairs(chosen) do
    binaries["suites/" .. suite.name] = suites.program(suite, backend, options.only)
  end
  local selection = #options.suite > 0 and select_for_suites(chosen, options.only)
    or units.select(units.DEFAULT_MANIFEST, options.only)
  add_library("libmoonkiln.so", selection, LIBRARY_HOME)
  -- These have a library of their own, so that the other stays the default bundle.
  local tcgen05 = { prefix = "", variants = suites.tcgen05_variants(chosen, options.only) }
  add_library("libtcgen05.so", tcgen05, TCGEN05_HOME)
  return binaries
end

---@param binaries table<string, string> See `describe_kit`.
---@param kit string
local function build_into(binaries, kit)
  local paths = tables.sorted_keys(binaries)
  build(tables.map(paths, function(path)
    return binaries[path]
  end))
  for _, path in ipairs(paths) do
    install(binaries[path], kit .. "/" .. path)
  end
end

---@param options table
---@param backend Backend
local function make_kit(options, backend)
  local binaries = describe_kit(options, backend)
  if not options.output then
    disk.remove_tree(DEFAULT_KIT)
  end
  local kit = options.output or DEFAULT_KIT
  local criterion = assert(shell.output({ "cc", "-print-file-name=libcriterion.so" })):match("[^\n]+")
  local criterion_soname = copy_shared_library(criterion, kit .. "/lib")
  if options.compile_there then
    deferred.pack(binaries, criterion_soname, kit)
  else
    build_into(binaries, kit)
  end
  if binaries["libmoonkiln.so"] then
    disk.write(kit .. "/moonkiln.h", disk.read(LIBRARY_HOME .. "/bundle/moonkiln.h"))
  end
  write_record(kit, "")
  shell.must({ "cp", "-RT", "tools/gpu-kit", kit })
  shell.must({ "cp", "-RLT", "tools/bench", kit .. "/benchmarks" })
  for _, suite in ipairs(suites.find(options.suite)) do
    local hook = ("tests/%s/kit"):format(suite.name)
    if disk.kind(hook) and options.compile_there then
      print(("left out: what %s adds, which must be compiled here"):format(hook))
    elseif disk.kind(hook) then
      shell.must({ hook, kit })
    end
  end
  local first = options.compile_there and "`compile`, then " or ""
  print(("%s: copy it to a GPU host and run %s`test` or `bench` there"):format(kit, first))
end

local parser = argparse("tools/kit", "Builds tests and benchmarks for a GPU host that has no Lua or Criterion.")
parser:argument("suite", "Only these folders under tests/."):args("*")
parser:option("-o --output", "The kit's folder (default: " .. DEFAULT_KIT .. "), or the library's file.")
parser:option("--only", "Only the kernels whose names match this Lua pattern.")
parser:option("--host", "The GPU that gets machine code for every kernel; others compile PTX.", "sm_90a")
parser:mutex(
  parser:option("--library", "Build only a shared library, from this manifest."),
  parser:flag("--compile-there", "Leave the kernels and the linking to the GPU host, which needs nvcc and Ninja.")
)
local options = parser:parse({ ... })

if not (options.compile_there or nvcc.find()) then
  fault.raise("a kit needs nvcc; put it on the PATH, or set NVCC or CUDA_HOME")
end
---@type Backend
local backend = { name = "gpu", host = arch.parse(options.host) }
if options.library then
  local selection, output = units.select(options.library, options.only), options.output or "build/libmoonkiln.so"
  local library = describe_library(selection, backend, LIBRARY_HOME)
  build({ library })
  install(library, output)
  local folder = disk.parent(output) or "."
  if not disk.kind(folder .. "/manifest.lua") then -- a bundle's own record must stay
    write_record(folder, selection.prefix)
  end
else
  make_kit(options, backend)
end

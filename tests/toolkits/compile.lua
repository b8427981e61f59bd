-- Compiles the default kernels with $NVCC, each to machine code for one GPU. An error or a C75xx line is a failure.
-- A spill is only shown: registers are fitted to the toolkit of our own build, where tools/test refuses one.
-- Arguments: --oldest, to print the oldest nvcc that Moonkiln supports; or a Lua pattern for the kernels' names.

local arch = require("gen.arch")
local bundle = require("gen.bundle.sources")
local cache = require("gen.bundle.cache")
local disk = require("gen.disk")
local manifest = require("gen.manifest.reader")
local nvcc = require("gen.bundle.nvcc")
local programs = require("gen.programs")
local record = require("gen.bundle.record")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

local pattern = ... or ""
if pattern == "--oldest" then
  print(nvcc.version_text(arch.OLDEST_NVCC))
  return 0
end

local program = assert(nvcc.find())
local _, banner = programs.run({ program, "--version" })
local scratch <close> = disk.scratch_folder()
local kernels = tables.map(variants.kernels(variants.expand(manifest.read("templates/default.lua"))), function(kernel)
  return kernel.name:find(pattern) and kernel
end)
local failures = 0

---@param kernel Kernel
---@return Job? job Nil if this text has passed before.
local function job_for(kernel)
  local sources, folder = bundle.unit_files(kernel, ""), scratch.path .. "/" .. kernel.name
  local flags = tables.join(nvcc.FLAGS, { "-cubin", bundle.gencode(kernel)[1], "kernels/" .. kernel.name .. ".cuh" })
  local key = banner .. table.concat(flags, " ") .. record.encode(sources)
  if cache.read(key) then
    return nil
  end
  for path, text in pairs(sources) do
    disk.write(folder .. "/" .. path, text)
  end
  local function finish(status, log)
    if status ~= 0 or nvcc.find_defect(log) then
      io.write(kernel.name, ":\n", log)
    end
    if status ~= 0 or log:find("C75%d%d") then
      failures = failures + 1
    else
      cache.write(key, "passed")
    end
  end
  return { arguments = tables.join({ program }, flags), folder = folder, log = folder .. "/log", finish = finish }
end

programs.run_all(tables.map(kernels, job_for))
print(("nvcc %s: %d kernels, %d failed"):format(banner:match("release ([%d.]+)"), #kernels, failures))
return (failures > 0 or #kernels == 0) and 1 or 0

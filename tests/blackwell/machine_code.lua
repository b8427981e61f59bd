-- Every tcgen05 kernel of the suites, and the probes, assemble for sm_100a with no spill and use tensor memory.
-- Given a manifest, this checks its kernels in place of the suites'.

local graph = require("tools.build.graph")
local nvcc = require("gen.bundle.nvcc")
local shell = require("tools.build.shell")
local suites = require("tools.build.suites")
local tables = require("gen.tables")
local units = require("tools.build.units")
local variants = require("gen.manifest.variants")

local argument = ...
if argument == "--has-nvcc" then
  return nvcc.find() and 0 or 1
end

local REGISTERS_PER_SM = 64 * 1024
local WANTED = { product = "UTC[HQ]MMA", commit = "UTCBAR", load = "LDTM", allocation = "UTCATOMSWS" }
local UNWANTED = { ["mma.sync"] = "%sHMMA", ["local store"] = "%sSTL" }

---@param kernel Kernel
---@param object string
---@return string[] complaints
local function inspect(kernel, object)
  local code = assert(shell.output({ "cuobjdump", "-sass", "-res-usage", object }), "cuobjdump failed on " .. object)
  local complaints = { not code:find("arch = sm_100a") and "is not for sm_100a" or nil }
  for _, what in ipairs(tables.sorted_keys(WANTED)) do
    complaints[#complaints + 1] = not code:find(WANTED[what]) and "has no tcgen05 " .. what or nil
  end
  for _, what in ipairs(tables.sorted_keys(UNWANTED)) do
    complaints[#complaints + 1] = code:find(UNWANTED[what]) and "has a " .. what or nil
  end
  -- The emulator checks setmaxnreg against this pool. With a smaller one, a warp would wait for registers for ever.
  local pool = REGISTERS_PER_SM // (kernel.threads * kernel.blocks_per_sm) // 8 * 8
  local starves = code:find("USETMAXREG") and tonumber(code:match("REG:(%d+)")) ~= pool
  complaints[#complaints + 1] = starves and ("does not start with %d registers"):format(pool) or nil
  complaints[#complaints + 1] = not kernel.tensor_columns and "declares no tensor_columns" or nil
  return complaints
end

---@type Backend
local backend = { name = "gpu" }
local kernels =
  variants.kernels(argument and units.select(argument).variants or suites.tcgen05_variants(suites.find({})))
local objects = tables.map(kernels, function(kernel)
  return units.kernel_object(kernel, "", backend)
end)
local probes = suites.cuda_objects(suites.find({ "probes" })[1], backend, "tcgen05")
assert(#kernels > 0 and #probes > 0, "there is nothing to check")
if not graph.build(tables.join(objects, probes), true) then
  return 1
end

local status, inspected = 0, 0
for index, kernel in ipairs(kernels) do
  if not kernel.role then
    inspected = inspected + 1
    for _, complaint in ipairs(inspect(kernel, objects[index])) do
      print(kernel.name .. " " .. complaint)
      status = 1
    end
  end
end
print(("%d tcgen05 kernels disassembled"):format(inspected))
return inspected > 0 and status or 1

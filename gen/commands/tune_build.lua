-- The first half of `moonkiln tune`, which needs compilers but no GPU: one program that holds every candidate.

local bundle = require("gen.bundle.sources")
local disk = require("gen.disk")
local explain = require("gen.commands.explain")
local fault = require("gen.fault")
local files = require("host.files")
local json = require("gen.json")
local nvcc = require("gen.bundle.nvcc")
local programs = require("gen.programs")
local shape = require("gen.shape")
local tables = require("gen.tables")
local tuning = require("gen.bundle.tuning")
local variants = require("gen.manifest.variants")

---@class TrialPlan What the second half needs to know.
---@field arch string
---@field shapes PlannedShape[] Empty until the program is built.

---@class PlannedShape
---@field op string
---@field shape string
---@field kernels string[]
---@field hash string Of all that its times depend on, but for the GPU.

local tune_build = {}

tune_build.PLAN = "trials.json"
tune_build.PROGRAM = "trials"
tune_build.FORMAT = 1

local PLANNED_SHAPE = { fields = { op = "string", shape = "string", kernels = { each = "string" }, hash = "string" } }
tune_build.SCHEMA = { fields = { arch = "string", shapes = { each = PLANNED_SHAPE } } }

---@param folder string
---@param texts table<string, string>
local function write_all(folder, texts)
  for name, text in pairs(texts) do
    disk.write(folder .. "/" .. name, text)
  end
end

---@param work string
---@param target Arch
---@param shapes PlannedShape[]
local function write_plan(work, target, shapes)
  disk.replace(
    work .. "/" .. tune_build.PLAN,
    json.encode({ format = tune_build.FORMAT, arch = target.name, shapes = shapes })
  )
end

---@param spec BundleSpec
---@param calls Shape[]
---@param target Arch
---@return Variant[] bases For each call, the variant that serves it untuned.
local function find_bases(spec, calls, target)
  local scratch <close> = disk.scratch_folder()
  write_all(scratch.path, bundle.source_files(spec))
  return tables.map(calls, function(call)
    if not call.hook.tunable then
      fault.raise("%s has no tiles to choose among", call.operation.name)
    end
    local decision = explain.decide(scratch.path, call, target, {})
    if not decision.kernel then
      fault.raise_at("--shape " .. call.text, "%s", decision.refusal)
    end
    return assert(tables.named(spec.kernels, decision.kernel)).variant
  end)
end

---@param kernels Kernel[] Gains the candidates.
---@param base Variant
---@param target Arch
---@return string[] names Of the main kernels to try.
local function add_candidates(kernels, base, target)
  local names = {}
  for _, candidate in ipairs(tables.join({ variants.kernels({ base }) }, tuning.candidates(base, target))) do
    tuning.add(kernels, candidate)
    for _, kernel in ipairs(candidate) do
      names[kernel.name] = kernel.helper_names
    end
  end
  return tables.sorted_keys(names)
end

---@param call Shape
---@param names string[]
---@param images table<string, Image>
---@return PlannedShape
local function plan_shape(call, names, images)
  local built, inputs = {}, { call.text }
  for _, name in ipairs(names) do
    if images[name] then
      built[#built + 1], inputs[#inputs + 1] = name, name .. images[name].fatbin
    end
  end
  return { op = call.operation.name, shape = call.text, kernels = built, hash = files.sha256(table.concat(inputs)) }
end

---@param wanted Manifest
---@param calls Shape[]
---@param target Arch
---@param work string
function tune_build.run(wanted, calls, target, work)
  local bases = find_bases({ prefix = "", kernels = variants.kernels(variants.expand(wanted)) }, calls, target)
  if disk.list(work)[1] and not disk.kind(work .. "/" .. tune_build.PLAN) then
    fault.raise_at(work, "holds other files; give --work a new folder")
  end
  disk.make_folder(work)
  local _ <close> = disk.lock(work)
  write_plan(work, target, {})

  local spec = { prefix = "", kernels = variants.kernels(bases) }
  local names = tables.map(bases, function(base)
    return add_candidates(spec.kernels, base, target)
  end)
  local images, toolkit = nvcc.compile(spec)
  spec.kernels = tables.map(spec.kernels, function(kernel)
    if kernel.tuned_only and images[kernel.name].defect then
      io.stderr:write(("%s: dropped: %s\n"):format(kernel.name, images[kernel.name].defect))
      images[kernel.name] = nil
    end
    return images[kernel.name] and kernel
  end)

  local program = work .. "/" .. tune_build.PROGRAM
  disk.remove_tree(work .. "/source")
  write_all(work .. "/source", bundle.source_files(spec))
  disk.write(program .. ".c", shape.program("measure", calls, {}))
  local scratch <close> = disk.scratch_folder()
  write_all(scratch.path, bundle.embedded_files(spec, images, toolkit))
  programs.compile_c(program .. ".c", program, { "-O1", "-I", scratch.path })

  local planned = {}
  for index, call in ipairs(calls) do
    planned[index] = plan_shape(call, names[index], images)
  end
  write_plan(work, target, planned)
end

return tune_build

-- Tuning files, and the candidate kernels that they choose among.

local arch = require("gen.arch")
local disk = require("gen.disk")
local fault = require("gen.fault")
local json = require("gen.json")
local manifest = require("gen.manifest.reader")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local shape = require("gen.shape")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

---@class TuningResult As the file has it.
---@field op string
---@field arch string
---@field shape string
---@field kernel string The winner.
---@field untuned string The kernel that dispatch took before.
---@field gpu string? This and the times are for the reader.
---@field microseconds number?
---@field untuned_microseconds number?

---@class TunedRule A result as the dispatch table has it.
---@field arch Arch
---@field shape string
---@field key ShapeKey
---@field kernel string
---@field untuned string

local tuning = {}

local FORMAT = 1

---@param path string
---@return TuningResult[]
function tuning.read(path)
  local results = json.read_versioned(path, FORMAT, "a tuning file").results
  if type(results) ~= "table" or json.is_object(results) or results == json.null then
    fault.raise_at(path, "results must be a list")
  end
  for index, result in ipairs(results) do
    for _, field in ipairs({ "op", "arch", "shape", "kernel", "untuned" }) do
      if not json.is_object(result) or type(result[field]) ~= "string" then
        fault.raise_at(path, "result %d has no %s", index, field)
      end
    end
  end
  return results
end

---Adds to the file. A new result replaces an old one for the same op, arch and shape.
---@param path string
---@param results TuningResult[]
function tuning.update(path, results)
  local by_call = {}
  for _, result in ipairs(tables.join(disk.kind(path) and tuning.read(path) or {}, results)) do
    by_call[table.concat({ result.op, result.arch, result.shape }, " ")] = result
  end
  local merged = tables.map(tables.sorted_keys(by_call), function(call)
    return by_call[call]
  end)
  disk.replace(path, json.encode({ format = FORMAT, results = merged }))
end

---The variant for this GPU with each value of the tunable parameters, where the operation allows it.
---@param base Variant
---@param target Arch
---@return Kernel[][] candidates The kernels of each.
function tuning.candidates(base, target)
  local operation = assert(operations.find(base.op))
  local choices = {}
  for _, key in ipairs(variants.keys(operation)) do
    choices[key] = base[key] ~= nil and { base[key] } or nil
  end
  choices.arch = { target }
  for _, declared in ipairs(operation.parameters) do
    if tables.index_of(operations.hook(operation, "shape").tunable or {}, declared.name) then
      choices[declared.name] = parameter.all_values(declared)
    end
  end
  local wanted = { prefix = "", embed = false, requests = { { operation = operation, choices = choices } } }
  return tables.map(variants.expand(wanted), function(variant)
    return (select(2, fault.catch(variants.kernels, { variant })))
  end)
end

---Adds those that are new. Dispatch takes them only by name, or where they won.
---@param kernels Kernel[]
---@param candidate Kernel[]
function tuning.add(kernels, candidate)
  for _, kernel in ipairs(candidate) do
    if not tables.named(kernels, kernel.name) then
      kernel.tuned_only = kernel.helper_names ~= nil
      kernels[#kernels + 1] = kernel
    end
  end
end

---@param kernels Kernel[]
---@param name string
---@return Kernel? kernel The one of that name, or else its successor.
local function answering_to(kernels, name)
  return tables.named(kernels, name)
    or tables.map(kernels, function(kernel)
      return tables.index_of(kernel.aliases or {}, name) and kernel
    end)[1]
end

---@param result TuningResult
---@param kernels Kernel[] Gains the winner.
---@return TunedRule
local function rule_for(result, kernels)
  local call, target = shape.parse(manifest.parse_operation(result.op), result.shape), arch.parse(result.arch)
  local usual = tables.map(kernels, function(kernel)
    return not kernel.tuned_only and kernel or nil
  end)
  local untuned = answering_to(usual, result.untuned)
  if not (untuned and untuned.op == call.operation.name and call.hook.key) then
    return fault.raise("it was measured against %s, which is not in this bundle", fault.show(result.untuned))
  end
  local candidates = tuning.candidates(untuned.variant, target)
  -- A tile that can still be made is the one that was timed, even where another succeeds it in the bundle.
  local winner = answering_to(tables.join(kernels, table.unpack(candidates)), result.kernel)
    or fault.raise("this version cannot make %s; tune again", fault.show(result.kernel))
  for _, candidate in ipairs(candidates) do
    tuning.add(kernels, tables.named(candidate, winner.name) and candidate or {})
  end
  local key = call.hook.key(call.values)
  return { arch = target, shape = call.text, key = key, kernel = winner.name, untuned = untuned.name }
end

---@param path string
---@param spec BundleSpec Gains the winners and their rules.
---@return string[] notes On the results that do not apply. One file may serve several manifests and versions.
function tuning.apply(path, spec)
  local notes = {}
  spec.rules = {}
  for index, result in ipairs(tuning.read(path)) do
    local problem, rule = fault.catch(rule_for, result, spec.kernels)
    spec.rules[#spec.rules + 1] = rule
    notes[#notes + 1] = problem and ("%s: result %d is not used: %s"):format(path, index, problem.message)
  end
  return notes
end

return tuning

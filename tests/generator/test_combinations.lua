#!/usr/bin/env build/script
-- Random choices of every operation's parameters: each gives kernels' text or a refusal, and never a crash. Two
-- that are legal and differ in one parameter go into a bundle together.
-- Arguments: how many choices to try for each pair of parameters, and the seed.

local arch = require("gen.arch")
local fault = require("gen.fault")
local kernel_text = require("gen.bundle.kernel_text")
local manifest = require("gen.manifest.reader")
local operations = require("gen.operations")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

local tries, seed = ...
local PATTERNS = [[{
  cap = { scalars = { cap = "f32" }, score = "cap * tanh(s / cap)" },
  bias = { tensors = { t = "f32" }, gradients = { "t" }, score = "s + t[h, j - p]" },
  prefix = { visible = "j <= i || j < 9" },
  both = { tensors = { doc = "i32" }, score = "s - abs(p - j)", visible = "doc[i] == doc[j]" },
}]]
local COMMON_SIZES = { 4, 32, 64, 80, 128, 192, 256, 512, 576 }

local function any(list)
  return list[math.random(#list)]
end

local function random_value(declared)
  if declared.section then
    return any({ "cap", "bias", "prefix", "both" })
  elseif declared.values then
    return any(declared.values)
  elseif declared.kind == "integer" then
    local step = declared.multiple_of or 1
    return math.random(3) > 1 and any(COMMON_SIZES) or step * math.random(math.min(declared.max or 600, 600) // step)
  end
  return any(declared.kind == "boolean" and { true, true, false } or { "bf16", "f16", "f32", "e4m3" })
end

--- Gives only a few parameters, or nearly every choice would be refused.
local function random_entry(operation)
  local target = math.random(2) == 1 and arch.parse("sm_90a") or any(arch.all())
  local entry =
    { op = operation.name, arch = target.name, family = math.random(3) == 1 and any(target.families) or nil }
  for _, declared in ipairs(operation.parameters) do
    if declared.default == nil and not declared.optional or math.random(#operation.parameters + 3) <= 3 then
      entry[declared.name] = random_value(declared)
    end
  end
  return entry
end

local function text_of(entries)
  local texts = tables.map(entries, function(entry)
    local fields = tables.map(tables.sorted_keys(entry), function(key)
      return ("%s = %q"):format(key, entry[key])
    end)
    return "{ " .. table.concat(fields, ", ") .. " }"
  end)
  return table.concat(texts, ", ")
end

local function kernels_of(entries)
  local text = ("return { patterns = %s, kernels = { %s } }"):format(PATTERNS, text_of(entries))
  return variants.kernels(variants.expand(manifest.parse(text, "m.lua")))
end

local rendered = {}

local function check(operation, entry)
  local refusal, kernels = fault.catch(kernels_of, { entry })
  if refusal then
    return false
  end
  for _, kernel in ipairs(kernels) do
    rendered[kernel.name] = rendered[kernel.name] or #kernel_text.render(kernel)
  end
  local other, declared = tables.copy(entry), operation.parameters[1] and any(operation.parameters)
  if declared then
    other[declared.name] = random_value(declared)
    local clash = not fault.catch(kernels_of, { other }) and fault.catch(kernels_of, { entry, other })
    assert(not clash, ("with %s: %s"):format(text_of({ other }), clash))
  end
  return true
end

math.randomseed(tonumber(seed) or 1)
local failures = 0
for _, operation in ipairs(operations.all()) do
  local legal = 0
  for _ = 1, (tonumber(tries) or 1) * #operation.parameters * #operation.parameters + 30 do
    local entry = random_entry(operation)
    local ended, outcome = pcall(check, operation, entry)
    if not ended then
      print(("%s\n  %s"):format(text_of({ entry }), tostring(outcome):match("[^\n]*")))
    end
    legal, failures = legal + (outcome == true and 1 or 0), failures + (ended and 0 or 1)
  end
  assert(legal >= 5, ("only %d choices of %s were legal"):format(legal, operation.name))
end
return failures == 0 and 0 or 1

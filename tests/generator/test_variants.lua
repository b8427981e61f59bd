#!/usr/bin/env build/script
-- Variants and canonical manifests, on an invented operation that has every kind of parameter.

local canonical = require("gen.manifest.canonical")
local disk = require("gen.disk")
local fault = require("gen.fault")
local manifest = require("gen.manifest.reader")
local operations = require("gen.operations")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

local TOY = {
  name = "toy",
  families = { "wgmma", "mma", "tcgen05" },
  covers = {
    wgmma = function(variant)
      return variant.kilobytes ~= 7
    end,
    tcgen05 = function(variant)
      return variant.kilobytes ~= 2
    end,
  },
  parameters = {
    { name = "kilobytes", kind = "integer", min = 1 },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, default = "bf16" },
    {
      name = "out_dtype",
      kind = "dtype",
      default = function(variant)
        return variant.dtype
      end,
    },
    { name = "fused", kind = "boolean", default = true },
    { name = "order", kind = "choice", values = { "row", "column" }, optional = true },
  },
  kernels = function(variant)
    if variant.order == "column" and not variant.fused then
      fault.raise("columns must be fused")
    end
    local name = ("toy_%s_%d"):format(variant.arch.name, variant.kilobytes)
    local columns = variant.family == "tcgen05" and 32 * variant.kilobytes or nil
    return {
      {
        name = name,
        shared_bytes = variant.kilobytes * 1024,
        blocks_per_sm = 2,
        tensor_columns = columns,
        traits = { dtype = variant.dtype },
      },
      { name = "helper", shared_bytes = 0, traits = { threads = 32 } },
    }
  end,
}

---@diagnostic disable: duplicate-set-field
function operations.all()
  return { TOY }
end

function operations.find(name)
  return name == "toy" and TOY or nil
end

local scratch <close> = disk.scratch_folder()

local function read(text)
  disk.write(scratch.path .. "/m.lua", text)
  return manifest.read(scratch.path .. "/m.lua")
end

local function kernels_of(fields)
  return variants.kernels(variants.expand(read("return { kernels = {\n{ op = 'toy', " .. fields .. " } } }")))
end

local function assert_refused(fields, cause)
  local problem = tostring((fault.catch(kernels_of, fields)))
  assert(problem:find("m.lua:2: " .. cause, 1, true), problem)
end

local function test_a_shared_helper_comes_once_in_the_family_that_runs_everywhere()
  local kernels = kernels_of("arch = { 90, 120 }, kilobytes = 99")
  assert(table.concat(tables.names(kernels), " ") == "toy_sm_90a_99 helper toy_sm_120_99")
  assert(kernels[1].family == "wgmma" and kernels[2].family == "mma")
end

local function test_illegal_variants_are_refused_with_their_line()
  assert_refused("arch = 86, kilobytes = 100", "toy_sm_86_100 needs 102400 bytes of shared memory, but sm_86 allows")
  assert_refused("arch = 80, kilobytes = 1, order = 'Column', fused = false", "columns must be fused")
  assert_refused("arch = 80, kilobytes = 1, dtype = { 'bf16', 'f16' }", "two different kernels would be named")
end

local function test_tcgen05_comes_only_when_asked_for_and_where_it_covers_the_variant()
  assert(kernels_of("arch = 100, kilobytes = 1")[1].family == "mma")
  local kernels = kernels_of("arch = 100, family = 'tcgen05', kilobytes = { 1, 2 }")
  assert(tables.named(kernels, "toy_sm_100a_1").family == "tcgen05")
  assert(tables.named(kernels, "toy_sm_100a_2").family == "mma")
  assert_refused("arch = 103, family = 'tcgen05', kilobytes = 2", "toy on sm_103a has no family tcgen05")
  assert_refused("arch = 100, family = 'tcgen05', kilobytes = 16", "toy_sm_100a_16 needs 1024 columns")
end

local function test_the_default_family_is_the_first_that_covers_the_variant()
  assert(kernels_of("arch = 90, kilobytes = 1")[1].family == "wgmma")
  assert(kernels_of("arch = 90, kilobytes = 7")[1].family == "mma")
end

local function random_entry()
  local function some(...)
    local values = { ... }
    local first, second = values[math.random(#values)], values[math.random(#values)]
    return math.random(2) == 1 and first or ("{ %s, %s }"):format(first, second)
  end
  local fields = { "op = 'toy'", "arch = " .. some(80, 90, "'portable'"), "kilobytes = " .. some(1, 2, 10) }
  for _, field in ipairs({
    "family = 'mma.sync'",
    "dtype = " .. some("'bf16'", "'half'"),
    "out_dtype = " .. some("'bf16'", "'f16'", "'f32'"),
    "fused = " .. some("true", "false"),
    "order = " .. some("'row'", "'column'"),
  }) do
    fields[#fields + 1] = math.random(2) == 1 and field or nil
  end
  return "{ " .. table.concat(fields, ", ") .. " }"
end

local function summarise(text)
  local wanted = read(text)
  local list = variants.expand(wanted)
  return canonical.manifest(wanted, list), table.concat(tables.map(list, variants.identity), "\n")
end

local function test_the_canonical_manifest_keeps_the_variants_and_ignores_their_order()
  local FORMAT = "return { kernels = { %s, %s, %s } }"
  for _ = 1, 100 do
    local a, b, c = random_entry(), random_entry(), random_entry()
    local text, identities = summarise(FORMAT:format(a, b, c))
    assert(select(2, summarise(text)) == identities, text)
    assert(summarise(FORMAT:format(c, a, b)) == text, text)
  end
end

local function test_a_damaged_manifest_is_read_or_refused_but_never_a_crash()
  local TYPOS = { "", "{", "}", "{}", ",", "=", "'", "nil", "-", "0", "false", "\n", "\0", "--", "[", "x" }
  local refused = 0
  for _ = 1, 400 do
    local text = ("return { prefix = 'a', embed = false, kernels = { %s } }"):format(random_entry())
    local at = math.random(#text)
    text = text:sub(1, at - 1) .. TYPOS[math.random(#TYPOS)] .. text:sub(at + math.random(0, 6))
    local problem = fault.catch(summarise, text)
    assert(not problem or problem.place:find("m%.lua:%d+$"), text)
    refused = refused + (problem and 1 or 0)
  end
  assert(refused > 0 and refused < 400)
end

math.randomseed(1)
test_a_shared_helper_comes_once_in_the_family_that_runs_everywhere()
test_illegal_variants_are_refused_with_their_line()
test_the_default_family_is_the_first_that_covers_the_variant()
test_tcgen05_comes_only_when_asked_for_and_where_it_covers_the_variant()
test_the_canonical_manifest_keeps_the_variants_and_ignores_their_order()
test_a_damaged_manifest_is_read_or_refused_but_never_a_crash()

#!/usr/bin/env build/script
-- Tuning files that name a kernel which has since been dropped, on an invented operation.

local disk = require("gen.disk")
local generate = require("gen.commands.generate")
local json = require("gen.json")
local manifest = require("gen.manifest.reader")
local operations = require("gen.operations")
local tables = require("gen.tables")

local ALIASES = { { "toy_old", "toy_3" }, { "toy_older" } }

local TOY = {
  name = "toy",
  families = { "mma" },
  parameters = { { name = "tile", kind = "integer", values = { 1, 2, 3 }, default = 1 } },
  kernels = function(variant)
    return { { name = "toy_" .. variant.tile, aliases = ALIASES[variant.tile] } }
  end,
}

local SHAPE = {
  tunable = { "tile" },
  parameters = { { name = "rows", kind = "integer" } },
  key = function()
    return {}
  end,
}

---@diagnostic disable: duplicate-set-field
function operations.all()
  return { TOY }
end

function operations.find()
  return TOY
end

function operations.hook()
  return SHAPE
end

local scratch <close> = disk.scratch_folder()

local function outcome(winner, untuned, repeats)
  local wanted = manifest.parse("return { arch = 80, kernels = { { op = 'toy' } } }", "m.lua")
  local result = { op = "toy", arch = "sm_80", shape = "rows=1", kernel = winner, untuned = untuned }
  wanted.tuning = scratch.path .. "/tuning.json"
  disk.write(wanted.tuning, json.encode({ format = 1, results = { result, repeats and result } }))
  local spec, notes = generate.specify(wanted)
  local rule, names = spec.rules[#spec.rules], table.concat(tables.names(spec.kernels), " ")
  return notes[1] or ("%s for %s, in %s"):format(rule.kernel, rule.untuned, names)
end

for _, case in ipairs({
  { "toy_2", "toy_old", "toy_2 for toy_1, in toy_1 toy_2$" },
  { "toy_older", "toy_1", "toy_2 for toy_1, in toy_1 toy_2$" },
  { "toy_old", "toy_old", "toy_1 for toy_1, in toy_1$" },
  { "toy_3", "toy_1", "toy_3 for toy_1, in toy_1 toy_3$" },
  { "toy_4", "toy_1", 'cannot make "toy_4"' },
  { "toy_1", "toy_older", "not in this bundle" },
}) do
  local found = outcome(case[1], case[2])
  assert(found:find(case[3]), found)
end
assert(outcome("toy_3", "toy_3", true) == "toy_3 for toy_1, in toy_1 toy_3", "a winner was taken for the untuned")

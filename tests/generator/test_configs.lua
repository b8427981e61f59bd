#!/usr/bin/env build/script
-- Configs made of random known keys, with values of any type: each is read or refused, and never a crash.

local disk = require("gen.disk")
local dkjson = require("dkjson")
local fault = require("gen.fault")
local keys = require("templates.models.keys")
local model = require("templates.models.config")
local tables = require("gen.tables")

local NAMES = tables.join(keys.GROUPS, { "text_config", "encoder", "quantization_config", keys.LAYER_OVERRIDES })
for _, quantity in ipairs(tables.sorted_keys(keys.SPELLINGS)) do
  NAMES[#NAMES + 1] = keys.SPELLINGS[quantity][1]:match("[^=]*")
end
local VALUES = { 8, 64, 128, 1024, 0, -1, 0.5, 1e300, true, false, dkjson.null, "swin", "gemma4_text", {}, { 4, 8 } }

local function any_of(list)
  return list[math.random(#list)]
end

local function random_object(depth)
  local object = { hidden_size = 1024, num_heads = 8 }
  for _ = 1, math.random(5) do
    local name = (math.random(5) == 1 and any_of(keys.PREFIXES) or "") .. any_of(NAMES)
    object[name] = depth < 3 and math.random(4) == 1 and random_object(depth + 1) or any_of(VALUES)
  end
  return object
end

math.randomseed(1)
local scratch <close> = disk.scratch_folder()
local TRIALS, refused = 1000, 0
for _ = 1, TRIALS do
  local text = dkjson.encode(random_object(1))
  disk.write(scratch.path .. "/config.json", text)
  local is_sound, problem, described = pcall(fault.catch, model.read, scratch.path .. "/config.json")
  assert(is_sound, ("%s\n%s"):format(text, problem))
  for _, tower in ipairs(described and described.towers or {}) do
    assert(math.type(tower.head_dim) == "integer" and tower.head_dim > 0, text)
  end
  refused = refused + (problem and 1 or 0)
end
assert(refused > 0 and refused < TRIALS)

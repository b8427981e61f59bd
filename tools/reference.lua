#!/usr/bin/env build/script
-- Writes docs/reference.md from the comments in include/*/api.h. With --check, only says whether it is fresh.

local api = require("gen.bundle.api")
local disk = require("gen.disk")
local fault = require("gen.fault")
local template = require("gen.template")

local PAGE, SOURCE = "docs/reference.md", "tools/reference.md.in"

local text = template.render_text(disk.read(SOURCE), SOURCE, { declarations = api.declarations() })
if ... == nil then
  disk.replace(PAGE, text)
elseif ... ~= "--check" then
  fault.raise("usage: tools/reference.lua [--check]")
elseif disk.read_if_present(PAGE) ~= text then
  fault.raise_at(PAGE, "is stale; run ninja regenerate")
end

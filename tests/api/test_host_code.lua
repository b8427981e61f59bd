#!/usr/bin/env build/script
-- With any one operation, or none, the host code is strict C that defines every public function and plans no other.

local api = require("gen.bundle.api")
local bundle = require("gen.bundle.sources")
local disk = require("gen.disk")
local operations = require("gen.operations")
local tables = require("gen.tables")

local scratch <close> = disk.scratch_folder()
local STRICT = "${CC:-cc} -std=c99 -Wall -Wextra -pedantic -Werror -DMOONKILN_IMPLEMENTATION"

local uses = tables.map(api.prototypes(), function(prototype)
  return "(void (*)(void))" .. prototype.name
end)
local program = '#include "moonkiln.h"\nvoid (*all[])(void) = {%s};\nint main(void) { return 0; }\n'
disk.write(scratch.path .. "/all.c", program:format(table.concat(uses, ", ")))

---@param present string[]
---@return string header
local function linked(present)
  local header = bundle.embedded_files({ prefix = "", kernels = {}, operations = present }, {})["moonkiln.h"]
  disk.write(scratch.path .. "/moonkiln.h", header)
  assert(os.execute(("cd '%s' && %s all.c -ldl -lm"):format(scratch.path, STRICT)), present[1])
  return header
end

local bare = linked({})
assert(select(2, bare:gsub("mki_select%(", "")) == 1, "a bundle of no operations still selects kernels")
for name in bare:gmatch("([%w_]+)%b() {[^{}]*return mki_refuse_absent") do
  assert(not (name:find("_check$") or name:find("_init$") or name:find("^mk_ring_")), name .. " became a stub")
end

for _, name in ipairs(operations.names()) do
  local refusal = ('mki_refuse_absent("%s"'):format(name)
  assert(bare:find(refusal, 1, true) and not linked({ name }):find(refusal, 1, true), name)
end

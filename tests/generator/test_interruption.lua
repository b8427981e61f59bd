#!/usr/bin/env build/script
-- Kills the writer before each of its steps in turn. The next run must leave exactly what it was
-- asked for, and until the new bundle is wholly on the disk the old one must stay whole.

local disk = require("gen.disk")
local output = require("gen.bundle.output")
local process = require("host.process")
local record = require("gen.bundle.record")
local tables = require("gen.tables")

local OLD = { ["moonkiln.h"] = "old", ["kernels/same"] = "same", ["kernels/dropped"] = "dropped" }
local NEW = { ["moonkiln.h"] = "new", ["kernels/same"] = "same", ["kernels/added"] = "added" }
local NEXT = { ["moonkiln.h"] = "next", ["kernels/other"] = "other" }

local function write(folder, texts)
  return output.write(folder, texts, record.encode(texts))
end

local function write_until_killed(folder, steps)
  return process.isolate(function()
    for module, names in pairs({ [os] = { "rename", "remove" }, [require("host.files")] = { "sync" } }) do
      for _, name in ipairs(names) do
        local original = module[name]
        module[name] = function(...)
          steps = steps - 1
          return steps < 0 and os.exit(1) or original(...)
        end
      end
    end
    write(folder, NEW)
    return "finished"
  end, 60, 1 << 30)
end

local function assert_holds(folder, texts)
  for name, text in pairs(texts) do
    assert(disk.read(folder .. "/" .. name) == text, name)
  end
  assert(disk.read(folder .. "/moonkiln.json") == record.encode(texts))
end

local steps, interrupted_commits = 0, 0
repeat
  local scratch <close> = disk.scratch_folder()
  local folder = scratch.path
  disk.write(folder .. "/notes", "mine")
  write(folder, OLD)
  local finished = write_until_killed(folder, steps)
  if output.was_interrupted(folder) then
    interrupted_commits = interrupted_commits + 1
  else
    assert_holds(folder, disk.read(folder .. "/moonkiln.h") == "old" and OLD or NEW)
  end

  assert(#write(folder, NEXT) == 0, "a generated file was taken for an edited one")
  assert_holds(folder, NEXT)
  local names = table.concat(tables.join(disk.list(folder), disk.list(folder .. "/kernels")), " ")
  assert(names == "kernels moonkiln.h moonkiln.json notes other", names)
  steps = steps + 1
until finished
assert(interrupted_commits >= 3 and steps > interrupted_commits + 3, "the kills missed a phase")

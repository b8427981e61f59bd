-- Packs the part of a GPU kit's build that needs nvcc, for tools/gpu-kit/compile to finish on the GPU host.
-- The tests' own C is compiled here, since that host has no Criterion.

local disk = require("gen.disk")
local fault = require("gen.fault")
local graph = require("tools.build.graph")
local shell = require("tools.build.shell")
local tables = require("gen.tables")

local deferred = {}

---What the deferred rules run, besides nvcc and strip.
local TOOLS = { graph.RULES, "build/script", "tools/build/judge_kernel.lua" }

---@class Split Sets of paths.
---@field there table<string, true> Built on the GPU host.
---@field here table<string, true> Built now.
---@field folders table<string, true> They hold the sources and headers of the kernels.

---@param path string
---@param split Split
local function assign(path, split)
  local statement = graph.statement_for(path)
  if not statement then
    split.folders[disk.parent(path)] = true
  elseif not statement.rule:match("^gpu_") then
    split.here[path] = true
  else
    split.there[path] = true
    for folder in statement.flags:gmatch("%-I(build/%S+)") do
      split.folders[folder] = disk.kind(folder) and true or nil
    end
    for _, input in ipairs(statement.inputs) do
      assign(input, split)
    end
  end
end

---Writes `kit`/unbuilt.tar.xz, which is unpacked and built in a folder of the kit.
---@param binaries table<string, string> The target that makes each, by its path in the kit.
---@param criterion string The name of its library in the kit's lib/.
---@param kit string
function deferred.pack(binaries, criterion, kit)
  local split = { there = {}, here = {}, folders = {} }
  for path, target in pairs(binaries) do
    assign(graph.add("gpu_install", "../" .. path, { target }), split)
  end
  local objects = tables.sorted_keys(split.here)
  if not graph.build(objects) then
    fault.raise("the build failed")
  end
  local libraries = ("-L../lib -l:%s -Xlinker=-rpath-link,../lib -lm -ldl -lpthread"):format(criterion)
  local scratch <close> = disk.scratch_folder()
  local settings = { "nvcc = $${NVCC:-nvcc}", "test_libraries = " .. libraries }
  disk.write(scratch.path .. "/build.ninja", graph.render(tables.sorted_keys(split.there), settings))
  local contents = tables.join(TOOLS, objects, tables.sorted_keys(split.folders), { "-C", scratch.path, "build.ninja" })
  shell.must(tables.join({ "tar", "-I", "xz -1", "-cf", kit .. "/unbuilt.tar.xz" }, contents))
  disk.remove_tree(kit .. "/suites")
end

return deferred

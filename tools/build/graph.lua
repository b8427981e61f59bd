-- Collects build statements for the rules in rules.ninja, and has Ninja bring targets up to date.

local disk = require("gen.disk")
local nvcc = require("gen.bundle.nvcc")
local shell = require("tools.build.shell")
local tables = require("gen.tables")

local graph = {}

local FOLDER = "build/suites"
local HAS_CCACHE = shell.output({ "ccache", "--version" }) ~= nil

---@type table<string, string> By output.
local statements = {}

---Leaves an unchanged file alone, so that nothing is rebuilt for it.
---@param folder string
---@param texts table<string, string>
function graph.write_sources(folder, texts)
  for name, text in pairs(texts) do
    if disk.read_if_present(folder .. "/" .. name) ~= text then
      disk.write(folder .. "/" .. name, text)
    end
  end
end

---@param rule string
---@param output string
---@param inputs string[]
---@param flags string?
---@return string output
function graph.add(rule, output, inputs, flags)
  statements[output] = ("build %s: %s %s\n  flags = %s\n"):format(output, rule, table.concat(inputs, " "), flags or "")
  return output
end

---@param targets string[]
---@param keep_going boolean? Show every failure, not only the first.
---@return boolean succeeded
function graph.build(targets, keep_going)
  local lines = {
    "cache = " .. (HAS_CCACHE and "CCACHE_NOHASHDIR=1 ccache" or ""),
    ("nvcc = '%s'"):format(nvcc.find() or "nvcc"),
    "nvcc_flags = " .. table.concat(nvcc.FLAGS, " "),
    "include tools/build/rules.ninja\n",
  }
  for _, output in ipairs(tables.sorted_keys(statements)) do
    lines[#lines + 1] = statements[output]
  end
  disk.make_folder(FOLDER)
  local _ <close> = disk.lock(FOLDER)
  disk.write(FOLDER .. "/build.ninja", table.concat(lines, "\n"))
  return #targets == 0
    or shell.run(
        tables.join(
          { "ninja", "-f", FOLDER .. "/build.ninja", "-j", shell.JOBS, keep_going and "-k0" or "-k1" },
          targets
        )
      )
      == 0
end

return graph

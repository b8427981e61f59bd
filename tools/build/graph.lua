-- Collects build statements for the rules in rules.ninja, and has Ninja bring targets up to date.

local disk = require("gen.disk")
local nvcc = require("gen.bundle.nvcc")
local shell = require("tools.build.shell")
local tables = require("gen.tables")

local graph = {}

local FOLDER = "build/suites"
local HAS_CCACHE = shell.output({ "ccache", "--version" }) ~= nil

graph.RULES = "tools/build/rules.ninja"

---@class Statement
---@field rule string
---@field inputs string[]
---@field flags string

---@type table<string, Statement> By output.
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
  statements[output] = { rule = rule, inputs = inputs, flags = flags or "" }
  return output
end

---@param output string
---@return Statement? statement Nil for a source.
function graph.statement_for(output)
  return statements[output]
end

---@param outputs string[]
---@param settings string[] Lines that set variables for the rules.
---@return string text Of a Ninja file.
function graph.render(outputs, settings)
  local lines = tables.join({ "include " .. graph.RULES, "nvcc_flags = " .. table.concat(nvcc.FLAGS, " ") }, settings)
  for _, output in ipairs(outputs) do
    local statement = statements[output]
    lines[#lines + 1] = ("build %s: %s %s"):format(output, statement.rule, table.concat(statement.inputs, " "))
    lines[#lines + 1] = "  flags = " .. statement.flags
  end
  return table.concat(lines, "\n") .. "\n"
end

---@param targets string[]
---@param keep_going boolean? Show every failure, not only the first.
---@return boolean succeeded
function graph.build(targets, keep_going)
  local settings = {
    "cache = " .. (HAS_CCACHE and "CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 ccache" or ""),
    ("nvcc = '%s'"):format(nvcc.find() or "nvcc"),
  }
  disk.make_folder(FOLDER)
  local _ <close> = disk.lock(FOLDER)
  disk.write(FOLDER .. "/build.ninja", graph.render(tables.sorted_keys(statements), settings))
  local ninja = { "ninja", "-f", FOLDER .. "/build.ninja", "-j", shell.JOBS, keep_going and "-k0" or "-k1" }
  return #targets == 0 or shell.run(tables.join(ninja, targets)) == 0
end

return graph

-- Runs StyLua on Lua 5.4 files. Arguments: --fix or --check, then the files.
--
-- conda-forge's StyLua parses only Lua 5.1. So newer syntax is swapped for older syntax of the same
-- width, and swapped back afterwards; formatting never reorders operators.

local disk = require("gen.disk")
local shell = require("tools.build.shell")
local tokens = require("gen.manifest.tokens")

local STAND_INS = { ["//"] = "..", ["<<"] = "..", [">>"] = "..", ["&"] = "-", ["|"] = "-", ["~"] = "-" }
local IS_STAND_IN = { [".."] = true, ["-"] = true }

---@param text string
---@return string disguised
---@return string[] operators What each token that looks like a stand-in really is.
local function disguise(text)
  local operators = {}
  local disguised = tokens.rewrite(text:gsub("(local [%w_]+) <(c%l%l%l%l)>", "%1__%2_"), function(token)
    if STAND_INS[token.text] or IS_STAND_IN[token.text] then
      operators[#operators + 1] = token.text
    end
    return STAND_INS[token.text] and " " .. STAND_INS[token.text] .. " "
  end)
  return disguised, operators
end

---@param text string
---@param operators string[]
---@return string
local function restore(text, operators)
  local restored = tokens.rewrite(text, function(token)
    return IS_STAND_IN[token.text] and table.remove(operators, 1) or nil
  end)
  assert(#operators == 0, "StyLua dropped an operator")
  return (restored:gsub("(local [%w_]+)__(c%l%l%l%l)_", "%1 <%2>"))
end

local mode, status = ..., 0
for _, path in ipairs({ select(2, ...) }) do
  local text, copy = disk.read(path), "build/lint/formatted/" .. path
  local disguised, operators = disguise(text)
  disk.write(copy, disguised)
  shell.must({ "stylua", "--config-path=.stylua.toml", copy })
  local formatted = restore(disk.read(copy), operators)
  if formatted ~= text then
    disk.write(mode == "--fix" and path or copy, formatted)
    status = math.max(status, mode == "--fix" and 0 or shell.run({ "diff", "-u", path, copy }))
  end
end
return status

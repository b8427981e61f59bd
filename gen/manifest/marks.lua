-- Lua's values do not remember where they were written. So that a bad value can be reported with
-- its line, each table constructor in a manifest gains a hidden field that leads to its lines.

---@alias Lines table<string|integer, integer> The line of each field; that of the brace is at 0.

local tokens = require("gen.manifest.tokens")

local marks = {}

marks.KEY = "\0constructor"

local NESTING = {
  ["("] = 1,
  ["["] = 1,
  ["function"] = 1,
  ["if"] = 1,
  ["do"] = 1,
  ["repeat"] = 1,
  [")"] = -1,
  ["]"] = -1,
  ["end"] = -1,
  ["until"] = -1,
}

---Also refuses a repeated key, of which Lua would silently keep the last.
---@param text string Valid Lua.
---@param chunk_name string For messages.
---@return string marked The same program, on the same lines.
---@return Lines[] constructors Indexed by the value of a table's `marks.KEY`.
function marks.insert(text, chunk_name)
  local constructors, open = {}, {}
  local marked = tokens.rewrite(text, function(token, index, list)
    local inside = open[#open]
    if inside and inside.expects_field and token.text ~= "}" then
      local key = list[index + 1].text == "=" and token.text or #inside.lines + 1
      if inside.lines[key] then
        error(("%s:%d: %s is given twice; put several values in braces"):format(chunk_name, token.line, key), 0)
      end
      inside.lines[key], inside.expects_field = token.line, false
    end
    if token.text == "{" then
      constructors[#constructors + 1] = { [0] = token.line }
      open[#open + 1] = { lines = constructors[#constructors], depth = 0, expects_field = true }
      return ("{[%q]=%d,"):format(marks.KEY, #constructors)
    elseif token.text == "}" then
      open[#open] = nil
    elseif inside then
      inside.depth = inside.depth + (NESTING[token.text] or 0)
      inside.expects_field = inside.depth == 0 and (token.text == "," or token.text == ";")
    end
    return nil
  end)
  return marked, constructors
end

return marks

-- Lua's values do not remember where they were written. So that a bad value can be reported with
-- its line, each table constructor in a manifest gains a hidden field that leads to its lines.

---@alias Lines table<string|integer, integer> The line of each field; that of the brace is at 0.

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

---@param text string Valid Lua.
---@param first integer
---@return integer last Where the token or comment that starts at `first` ends.
local function token_end(text, first)
  local level = text:match("^%-%-%[(=*)%[", first) or text:match("^%[(=*)%[", first)
  if level then
    return (select(2, text:find("]" .. level .. "]", first, true)))
  end
  local quote = text:match("^['\"]", first)
  if quote then
    local last = first + 1
    while text:sub(last, last) ~= quote do
      last = last + (text:sub(last, last) == "\\" and 2 or 1)
    end
    return last
  end
  local token = text:match("^%-%-[^\n]*", first) or text:match("^[%w_]+", first) or text:match("^==", first)
  return first + (token and #token - 1 or 0)
end

---@param text string Valid Lua.
---@return { text: string, last: integer, line: integer }[] tokens Without comments.
local function tokenise(text)
  local tokens, line, first = {}, 1, 1
  while first <= #text do
    local last = token_end(text, first)
    local token = text:sub(first, last)
    if not (token:match("^%s") or token:match("^%-%-")) then
      tokens[#tokens + 1] = { text = token, last = last, line = line }
    end
    line = line + select(2, token:gsub("\n", ""))
    first = last + 1
  end
  return tokens
end

---Also refuses a repeated key, of which Lua would silently keep the last.
---@param text string Valid Lua.
---@param chunk_name string For messages.
---@return string marked The same program, on the same lines.
---@return Lines[] constructors Indexed by the value of a table's `marks.KEY`.
function marks.insert(text, chunk_name)
  local tokens = tokenise(text)
  local pieces, copied, constructors, open = {}, 0, {}, {}
  for index, token in ipairs(tokens) do
    local inside = open[#open]
    if inside and inside.expects_field and token.text ~= "}" then
      local key = tokens[index + 1].text == "=" and token.text or #inside.lines + 1
      if inside.lines[key] then
        error(("%s:%d: %s is given twice; put several values in braces"):format(chunk_name, token.line, key), 0)
      end
      inside.lines[key], inside.expects_field = token.line, false
    end
    if token.text == "{" then
      constructors[#constructors + 1] = { [0] = token.line }
      open[#open + 1] = { lines = constructors[#constructors], depth = 0, expects_field = true }
      pieces[#pieces + 1] = ("%s[%q]=%d,"):format(text:sub(copied + 1, token.last), marks.KEY, #constructors)
      copied = token.last
    elseif token.text == "}" then
      open[#open] = nil
    elseif inside then
      inside.depth = inside.depth + (NESTING[token.text] or 0)
      inside.expects_field = inside.depth == 0 and (token.text == "," or token.text == ";")
    end
  end
  return table.concat(pieces) .. text:sub(copied + 1), constructors
end

return marks

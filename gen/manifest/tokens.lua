-- Splits valid Lua text into tokens. A number with a point or a sign comes in several pieces.

---@class Token
---@field text string
---@field last integer Where it ends.
---@field line integer

local tokens = {}

local LONGER_THAN_A_BYTE = { "^%-%-[^\n]*", "^[%w_]+", "^%.+", "^[=~<>]=", "^<<", "^>>", "^//" }

---@param text string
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
    while last < #text and text:sub(last, last) ~= quote do
      last = last + (text:sub(last, last) == "\\" and 2 or 1)
    end
    return last
  end
  for _, pattern in ipairs(LONGER_THAN_A_BYTE) do
    local _, last = text:find(pattern, first)
    if last then
      return last
    end
  end
  return first
end

---@param text string
---@return Token[] tokens Without white space or comments.
function tokens.split(text)
  local list, line, first = {}, 1, 1
  while first <= #text do
    local last = token_end(text, first)
    local token = text:sub(first, last)
    if not (token:match("^%s") or token:match("^%-%-")) then
      list[#list + 1] = { text = token, last = last, line = line }
    end
    line = line + select(2, token:gsub("\n", ""))
    first = last + 1
  end
  return list
end

---@param text string
---@param replace fun(token: Token, index: integer, list: Token[]): string? Nil keeps the token.
---@return string
function tokens.rewrite(text, replace)
  local pieces, copied, list = {}, 0, tokens.split(text)
  for index, token in ipairs(list) do
    local replacement = replace(token, index, list)
    if replacement then
      pieces[#pieces + 1] = text:sub(copied + 1, token.last - #token.text) .. replacement
      copied = token.last
    end
  end
  return table.concat(pieces) .. text:sub(copied + 1)
end

return tokens

--- Lists and line breaks for generated code.
local text = {}

--- `count` numbers from `first` (default 0), each put through `format`, joined by commas.
---@param count integer|string
---@param format string
---@param first? integer
---@return string
function text.series(count, format, first)
  local items = {}
  for index = 1, math.tointeger(count) or 0 do
    items[index] = format:format((first or 0) + index - 1)
  end
  return table.concat(items, ", ")
end

--- Breaks a line at its spaces, and puts each piece through `format`.
---@param line string
---@param width integer
---@param format? string
---@return string
function text.wrap(line, width, format)
  local lines = {}
  for word in line:gmatch("%S+") do
    local last = lines[#lines]
    if last and #last + 1 + #word <= width then
      lines[#lines] = last .. " " .. word
    else
      lines[#lines + 1] = word
    end
  end
  for index, piece in ipairs(lines) do
    lines[index] = (format or "%s"):format(piece)
  end
  return table.concat(lines, "\n")
end

return text

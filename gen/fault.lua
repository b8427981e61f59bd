-- Faults are errors that the user can put right. They end in one message and status 2;
-- any other error is a bug, and keeps its traceback.

---@class Fault
---@field message string
---@field place string? "FILE:LINE", or a flag.

local fault = {}

local Fault = {}

---@param self Fault
---@return string
function Fault.__tostring(self)
  return (self.place and self.place .. ": " or "") .. self.message
end

---@param place string?
---@param format string
---@param ... any
---@return any never
function fault.raise_at(place, format, ...)
  error(setmetatable({ place = place, message = format:format(...) }, Fault))
end

---@param format string
---@param ... any
---@return any never So that a call can stand for a value.
function fault.raise(format, ...)
  return fault.raise_at(nil, format, ...)
end

---Calls `work`, and returns either the fault that it raised, or nil and its result.
---@param work function
---@param ... any
---@return Fault? problem
---@return any result
function fault.catch(work, ...)
  local succeeded, result = xpcall(work, function(problem)
    local is_traced = type(problem) ~= "string" or problem:find("\nstack traceback:", 1, true)
    return is_traced and problem or debug.traceback(problem, 2)
  end, ...)
  if succeeded then
    return nil, result
  elseif getmetatable(result) ~= Fault then
    error(result, 0)
  end
  return result, nil
end

---Calls `work`; a fault that has no place yet gets this one.
---@param place string?
---@param work function
---@param ... any
---@return any
function fault.within(place, work, ...)
  local problem, result = fault.catch(work, ...)
  if problem then
    fault.raise_at(problem.place or place, "%s", problem.message)
  end
  return result
end

---A value from the user as it may stand in a message: short, on one line, and printable.
---@param value any
---@return string
function fault.show(value)
  if type(value) == "table" then
    return "a table"
  elseif type(value) ~= "string" then
    return tostring(value)
  end
  local escaped = value:sub(1, 60):gsub("[%c\128-\255]", function(byte)
    return ("\\x%02X"):format(byte:byte())
  end)
  return '"' .. escaped .. (#value > 60 and '..."' or '"')
end

---@param what string Such as "dtype".
---@param value any
---@param legal string[]
---@return any never
function fault.unknown(what, value, legal)
  return fault.raise("unknown %s %s; legal values: %s", what, fault.show(value), table.concat(legal, ", "))
end

return fault

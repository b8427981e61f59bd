-- The entry of build/script, which runs a Lua file of the build or the tests with the generator's
-- modules at hand. Other modules are found from the current folder.

local fault = require("gen.fault")

---@param name string
---@return function|string
local function search_checkout(name)
  local path, tried = package.searchpath(name, "./?.lua")
  return path and assert(loadfile(path)) or tried --[[@as string]]
end

---@param arguments string[] The file, then its arguments.
---@return integer status What the file returns, if that is a number.
return function(arguments)
  table.insert(package.searchers, search_checkout)
  local script = assert(loadfile((assert(arguments[1], "usage: build/script FILE.lua [ARGUMENT...]"))))
  local problem, status = fault.catch(script, table.unpack(arguments, 2))
  if problem then
    io.stderr:write(problem.place or arguments[1], ": error: ", problem.message, "\n")
    return 2
  end
  return math.type(status) == "integer" and status or 0
end

-- Runs the build's own commands.

local fault = require("gen.fault")
local process = require("host.process")
local tables = require("gen.tables")

local shell = {}

---How many compilers or tests run at once.
shell.JOBS = os.getenv("MOONKILN_JOBS") or tostring(process.cores())

---@param words string[]
---@return string
local function quote(words)
  local quoted = tables.map(words, function(word)
    return "'" .. word:gsub("'", [['\'']]) .. "'"
  end)
  return table.concat(quoted, " ")
end

---@param how "exit"|"signal"|nil
---@param code integer?
---@return integer status
local function status_of(_, how, code)
  if how == "signal" and code == 2 then
    os.exit(130) -- Ctrl-C ends the whole run, not only this command.
  end
  return (how == "exit" and 0 or 128) + code
end

---@param words string[]
---@return integer status
function shell.run(words)
  io.stdout:flush()
  return status_of(os.execute(quote(words)))
end

---Starts a command at the lowest priority, so that it takes only the time that other work leaves idle.
---@param words string[]
---@return fun(): integer finish Waits for it, prints its output, and returns its status.
function shell.start_idle(words)
  local pipe = assert(io.popen("nice -n 19 " .. quote(words) .. " 2>&1"))
  return function()
    io.write(pipe:read("a"))
    return status_of(pipe:close())
  end
end

---@param words string[]
function shell.must(words)
  if shell.run(words) ~= 0 then
    fault.raise("failed: %s", table.concat(words, " "))
  end
end

---@param words string[]
---@return string? output Nil if the command failed.
function shell.output(words)
  local pipe = assert(io.popen(quote(words) .. " 2>/dev/null"))
  local text = pipe:read("a")
  return pipe:close() and text or nil
end

return shell

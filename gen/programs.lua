-- Runs other programs: one at a time, or one on each core.

local disk = require("gen.disk")
local fault = require("gen.fault")
local files = require("host.files")
local lfs = require("lfs")
local process = require("host.process")
local tables = require("gen.tables")

---@class Job
---@field arguments string[]
---@field folder string? Where it runs.
---@field log string The file that gets its output.
---@field finish fun(status: integer, log: string) If this raises a fault, no more jobs start.

local programs = {}

---@param path string
---@return string
function programs.absolute(path)
  return path:match("^/") and path or lfs.currentdir() .. "/" .. path
end

---@return integer
local function job_limit()
  return math.max(math.tointeger(tonumber(os.getenv("MOONKILN_JOBS") or "")) or process.cores(), 1)
end

---@param running table<integer, Job>
local function stop_all(running)
  for id in pairs(running) do
    process.stop(id)
  end
end

---After a fault it waits for the jobs that still run, and then raises it. A signal, or any other error, ends them.
---@param jobs Job[]
function programs.run_all(jobs)
  local running <close> = setmetatable({}, { __close = stop_all })
  local started, finished, failure = 0, 0, nil
  local function start(job)
    local _ <close> = files.defer_signals()
    local id, message = process.spawn(job.arguments, job.log, job.folder)
    running[id or fault.raise("cannot run %s", message)], started = job, started + 1
  end
  while finished < started or (started < #jobs and not failure) do
    if started < #jobs and started - finished < job_limit() and not failure then
      failure = fault.catch(start, jobs[started + 1])
    else
      local id, status = assert(process.wait())
      local job = running[id]
      if job then
        running[id], finished = nil, finished + 1
        local problem = fault.catch(job.finish, status, disk.read(job.log))
        failure = failure or problem
      end
    end
  end
  if failure then
    error(failure)
  end
end

---@param arguments string[]
---@param log string? A file to keep the output in.
---@return integer status
---@return string output
function programs.run(arguments, log)
  local scratch <close> = disk.scratch_folder()
  local status, output
  local function finish(...)
    status, output = ...
  end
  programs.run_all({ { arguments = arguments, log = log or scratch.path .. "/log", finish = finish } })
  return status, output
end

---@param output string
---@return string[][] records The tab-parted fields of each whole line.
function programs.records(output)
  local records = {}
  for line in output:gmatch("([^\n]*)\n") do
    records[#records + 1] = {}
    for field in line:gmatch("[^\t]*") do
      table.insert(records[#records], field)
    end
  end
  return records
end

---Builds a program from one C file, with $CC or else cc.
---@param source string
---@param program string
---@param flags string[]
function programs.compile_c(source, program, flags)
  local compiler = {}
  for word in (os.getenv("CC") or ""):gmatch("%S+") do
    compiler[#compiler + 1] = word
  end
  local words = tables.join(compiler[1] and compiler or { "cc" }, flags, { source, "-ldl", "-lm", "-o", program })
  local status, output = programs.run(words)
  if status ~= 0 then
    fault.raise("%s failed:\n%s", words[1], output)
  end
end

return programs

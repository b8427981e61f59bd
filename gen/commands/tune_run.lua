-- The second half of `moonkiln tune`, which needs a GPU but no compiler: it runs the trials and picks the winners.
-- The logs of the trials are the only state, so a run that was interrupted goes on from them.

local arch = require("gen.arch")
local disk = require("gen.disk")
local fault = require("gen.fault")
local json = require("gen.json")
local listing = require("gen.commands.listing")
local programs = require("gen.programs")
local tables = require("gen.tables")
local tune_build = require("gen.commands.tune_build")
local tuning = require("gen.bundle.tuning")

---@class Outcome
---@field microseconds number? Nil if the kernel was rejected.
---@field untuned_microseconds number?
---@field reason string?

---@class Progress What the logs of one shape tell.
---@field outcomes table<string, Outcome> By kernel name.
---@field gpu string?
---@field untuned string?

local tune_run = {}

local LEAST_GAIN = 0.02 -- Smaller differences are noise.
local STATUS_ALARM = 128 + 14
local STATUS_INTERRUPTED = { [128 + 1] = true, [128 + 2] = true, [128 + 9] = true, [128 + 15] = true }

---@param folder string
---@return Progress
local function read_logs(folder)
  local progress = { outcomes = {} }
  for _, name in ipairs(disk.list(folder)) do
    for _, fields in ipairs(programs.records(disk.read(folder .. "/" .. name))) do
      local event, subject = fields[1], fields[2]
      if event == "timed" and tonumber(fields[4] or "") then
        progress.outcomes[subject] = { microseconds = tonumber(fields[3]), untuned_microseconds = tonumber(fields[4]) }
      elseif event == "rejected" then
        progress.outcomes[subject] = { reason = fields[3] }
      elseif event == "gpu" then
        progress.gpu = subject
      elseif event == "untuned" then
        progress.untuned = subject
      end
    end
  end
  return progress
end

---Writes into the log which kernel ended the program, so that the next run leaves it out.
---@param log string
---@param status integer
---@param seconds integer
local function blame(log, status, seconds)
  local text, running = disk.read(log), nil
  local cause = status == STATUS_ALARM and ("still running after %d s"):format(seconds)
    or "crashed with status " .. status
  for _, fields in ipairs(programs.records(text)) do
    running = fields[1] == "started" and fields[2] or running
    cause = fields[1] == "error" and fields[2] or cause
  end
  if STATUS_INTERRUPTED[status] then
    fault.raise("interrupted; the same command goes on from here")
  elseif not running then
    fault.raise("the trials cannot start: %s; see %s", cause, log)
  end
  disk.replace(log, ("%s\nrejected\t%s\t%s\n"):format(text, running, cause))
end

---@param command string[] The program, with the arguments that come before the kernels.
---@param kernels string[]
---@param folder string For the logs.
---@param seconds integer
---@return Progress
local function run_trials(command, kernels, folder, seconds)
  disk.make_folder(folder)
  for _ = 0, #kernels do -- Each run settles at least one.
    local progress = read_logs(folder)
    local left = tables.map(kernels, function(name)
      return not progress.outcomes[name] and name or nil
    end)
    if #left == 0 then
      return progress
    end
    local log = ("%s/%04d.log"):format(folder, #disk.list(folder) + 1)
    local status = programs.run(tables.join(command, { tostring(seconds) }, left), log)
    if status ~= 0 then
      blame(log, status, seconds)
    end
  end
  return fault.raise_at(folder, "the trials do not report on every kernel")
end

---@param outcome Outcome?
---@return number ratio Its time over the untuned kernel's.
local function ratio(outcome)
  return outcome and outcome.microseconds and outcome.microseconds / outcome.untuned_microseconds or math.huge
end

---@param planned PlannedShape
---@param progress Progress
---@return string kernel
local function pick_winner(planned, progress)
  local winner, best = assert(progress.untuned), 1 - LEAST_GAIN
  for _, name in ipairs(planned.kernels) do
    if name ~= progress.untuned and ratio(progress.outcomes[name]) < best then
      winner, best = name, ratio(progress.outcomes[name])
    end
  end
  return winner
end

---@param planned PlannedShape
---@param progress Progress
---@param winner string
local function report(planned, progress, winner)
  local rows = tables.map(planned.kernels, function(name)
    local outcome = progress.outcomes[name]
    local time = outcome.microseconds and ("%.1f us, %.3f of untuned"):format(outcome.microseconds, ratio(outcome))
    local notes = (name == progress.untuned and " (untuned)" or "") .. (name == winner and " (winner)" or "")
    return { "  " .. name, (time or ("rejected: " .. outcome.reason)) .. notes }
  end)
  io.write(("%s %s on %s\n"):format(planned.op, planned.shape, progress.gpu), listing.align(rows))
  io.flush()
end

---@param work string
---@param output string The tuning file, which is brought up to date after each shape.
---@param seconds integer The limit for one kernel on one shape.
function tune_run.run(work, output, seconds)
  local _ <close> = disk.lock(work)
  ---@type TrialPlan
  local plan = json.read_versioned(work .. "/" .. tune_build.PLAN, tune_build.FORMAT, "a plan of trials")
  if not json.conforms(plan, tune_build.SCHEMA) or #plan.shapes == 0 then
    fault.raise_at(work, "its candidates were not all built; run the command that builds them again")
  end
  local program, target = programs.absolute(work .. "/" .. tune_build.PROGRAM), arch.parse(plan.arch)
  for index, planned in ipairs(plan.shapes) do
    local command = { program, tostring(target.cc), tostring(index) }
    local progress = run_trials(command, planned.kernels, work .. "/logs/" .. planned.hash:sub(1, 16), seconds)
    local winner = pick_winner(planned, progress)
    local times = progress.outcomes[winner] or {}
    report(planned, progress, winner)
    tuning.update(output, {
      {
        op = planned.op,
        arch = plan.arch,
        shape = planned.shape,
        gpu = progress.gpu,
        kernel = winner,
        untuned = progress.untuned,
        microseconds = winner == progress.untuned and times.untuned_microseconds or times.microseconds,
        untuned_microseconds = times.untuned_microseconds,
      },
    })
  end
end

return tune_run

-- `moonkiln explain`. It builds a small program around the bundle's own header, so there is one copy of the rules.

local disk = require("gen.disk")
local fault = require("gen.fault")
local listing = require("gen.commands.listing")
local programs = require("gen.programs")
local shape = require("gen.shape")
local tables = require("gen.tables")

---@class Verdict
---@field kernel string
---@field word string As in templates/trials/explain.h.
---@field cost number
---@field traits string
---@field shared_bytes integer

---@class Decision
---@field verdicts Verdict[]
---@field kernel string? Nil if the call is refused.
---@field workspace_bytes string?
---@field refusal string?

local explain = {}

---@param output string
---@param op string
---@return Decision
local function read_decision(output, op)
  local decision, places = { verdicts = {} }, {}
  for _, fields in ipairs(programs.records(output)) do
    if fields[1] == "verdict" and fields[2] == op then
      local kernel, word, cost, traits, shared = table.unpack(fields, 3)
      local verdict = { kernel = kernel, word = word, cost = tonumber(cost), traits = traits }
      verdict.shared_bytes = tonumber(shared)
      places[kernel] = places[kernel] or #decision.verdicts + 1 -- Tuning judges every kernel a second time.
      decision.verdicts[places[kernel]] = verdict
    elseif fields[1] == "chosen" then
      decision.kernel, decision.workspace_bytes = fields[2], fields[3]
    elseif fields[1] == "refused" then
      decision.refusal = fields[2] .. ": " .. fields[3]
    end
  end
  return decision
end

---@param folder string Holds moonkiln.h.
---@param call Shape
---@param target Arch
---@param macros string[]
---@return Decision
function explain.decide(folder, call, target, macros)
  local scratch <close> = disk.scratch_folder()
  local stubs, program = {}, scratch.path .. "/explain"
  for name in disk.read(folder .. "/moonkiln.h"):gmatch("\nint ([%w_]+_find)%(") do
    stubs[#stubs + 1] = name
  end
  local flags = tables.map(macros, function(macro)
    return "-D" .. macro
  end)
  disk.write(program .. ".c", shape.program("explain", { call }, stubs))
  programs.compile_c(program .. ".c", program, tables.join({ "-I", folder }, flags))
  local status, output = programs.run({ program, tostring(target.cc) })
  if status ~= 0 then
    fault.raise("planning ended with status %d:\n%s", status, output)
  end
  return read_decision(output, call.operation.name)
end

---@param traits string
---@param others string
---@return string traits Those that the other kernel does not share.
local function own_traits(traits, others)
  local own = {}
  for trait in traits:gmatch("%S+") do
    own[#own + 1] = not (" " .. others .. " "):find(" " .. trait .. " ", 1, true) and trait or nil
  end
  return table.concat(own, " ")
end

---@param verdict Verdict
---@param winner Verdict?
---@param target Arch
---@return string
local function reason(verdict, winner, target)
  if verdict.word == "instructions" then
    return target.name .. " lacks its instructions"
  elseif verdict.word == "shared" then
    return ("needs %d bytes of shared memory; %s has %d"):format(verdict.shared_bytes, target.name, target.shared_limit)
  elseif verdict.word == "others" then
    return "serves only the shapes that it was tuned for"
  elseif verdict.word ~= "fits" or not winner then
    return "does not fit the call; it has " .. own_traits(verdict.traits, winner and winner.traits or "")
  elseif winner.word == "tuned" then
    return "fits, but tuning chose another"
  elseif verdict.cost == winner.cost then
    return "fits as well, but comes later in the table"
  end
  return ("fits, at an estimated %.2f times the cost"):format(verdict.cost / winner.cost)
end

---@param decision Decision
---@param target Arch
---@return string
function explain.text(decision, target)
  local winner, fitting, others = nil, {}, {}
  for _, verdict in ipairs(decision.verdicts) do
    if verdict.kernel == decision.kernel then
      winner = verdict
    else
      table.insert(verdict.word == "fits" and fitting or others, verdict)
    end
  end
  table.sort(fitting, function(a, b)
    return a.cost < b.cost or (a.cost == b.cost and a.kernel < b.kernel)
  end)
  local rows = tables.map(tables.join(fitting, others), function(verdict)
    return { "  " .. verdict.kernel, reason(verdict, winner, target) }
  end)
  local why = winner and winner.word == "tuned" and "won in tuning" or "has the lowest estimated cost"
  local first = decision.refusal
    or ("%s %s, and needs %s bytes of workspace"):format(decision.kernel, why, decision.workspace_bytes)
  return first .. "\n" .. listing.align(rows)
end

return explain

-- The commands.

local arch = require("gen.arch")
local disk = require("gen.disk")
local explain = require("gen.commands.explain")
local extensions = require("gen.extensions")
local fault = require("gen.fault")
local generate = require("gen.commands.generate")
local listing = require("gen.commands.listing")
local manifest = require("gen.manifest.reader")
local nvcc = require("gen.bundle.nvcc")
local options = require("gen.commands.options")
local parameter = require("gen.parameter")
local record = require("gen.bundle.record")
local shape = require("gen.shape")
local tables = require("gen.tables")
local tune_build = require("gen.commands.tune_build")
local tune_run = require("gen.commands.tune_run")
local tuning = require("gen.bundle.tuning")
local version = require("gen.version")

local STATUS = { ok = 0, differs = 1, refused = 2 }

---@param notes string[]
local function tell(notes)
  for _, note in ipairs(notes) do
    io.stderr:write("moonkiln: ", note, "\n")
  end
end

---@param op string
---@param text string
---@return Shape
local function read_shape(op, text)
  return fault.within("--shape", shape.parse, fault.within("--op", manifest.parse_operation, op), text)
end

---@param spelling string?
---@return Arch
local function read_gpu(spelling)
  local target = fault.within("--arch", arch.parse, spelling or "native")
  return target.name ~= "portable" and target or fault.raise_at("--arch", "name one GPU, such as sm_80, not portable")
end

---@type table<string, fun(given: table): integer>
local COMMANDS = {}

function COMMANDS.generate(given)
  local wanted, model_notes = options.manifest(given)
  if not wanted then
    return fault.raise("give a manifest, or --op and --arch, or --model and --arch; see `moonkiln list`")
  end
  wanted.embed, wanted.tuning = wanted.embed or given.embed or false, given.tuning or wanted.tuning
  wanted.prefix = given.prefix and fault.within("--prefix", manifest.parse_prefix, given.prefix) or wanted.prefix
  tell(model_notes)
  local count, notes = generate.bundle(wanted, given.output, given.manifest)
  tell(notes)
  local form = wanted.embed and "embedded" or "as source"
  print(("%s: %d kernel%s, %s"):format(given.output, count, count == 1 and "" or "s", form))
  return STATUS.ok
end

function COMMANDS.init(given)
  local text, notes = options.model_manifest(given)
  if disk.kind(given.output) then
    fault.raise_at(given.output, "exists already; remove it, or name another file with -o")
  end
  disk.replace(given.output, text)
  tell(notes)
  print(("wrote %s; next: moonkiln generate %s -o FOLDER"):format(given.output, given.output))
  return STATUS.ok
end

function COMMANDS.check(given)
  local differences = generate.check(given.folder)
  print(#differences == 0 and given.folder .. ": up to date" or table.concat(differences, "\n"))
  return #differences == 0 and STATUS.ok or STATUS.differs
end

function COMMANDS.list(given)
  local recorded = given.manifest and disk.kind(given.manifest) == "directory" and record.of_bundle(given.manifest)
  given.manifest = recorded and given.manifest .. "/manifest.lua" or given.manifest
  local wanted, model_notes = options.manifest(given)
  if not wanted then
    io.write(listing.catalogue())
    return STATUS.ok
  end
  local spec, notes = generate.specify(wanted)
  tell(tables.join(model_notes, notes))
  io.write(listing.kernels(spec.kernels, recorded and recorded.images or record.facts(nvcc.recall(spec))))
  return STATUS.ok
end

function COMMANDS.explain(given)
  local call, target = read_shape(given.op, given.shape), read_gpu(given.arch)
  local writer = record.of_bundle(given.folder).generator
  if writer ~= version then
    fault.raise_at(
      given.folder,
      "was written by moonkiln %s, and this is %s; regenerate it",
      fault.show(writer),
      version
    )
  end
  local decision = explain.decide(given.folder, call, target, given.macros)
  io.write(explain.text(decision, target))
  return decision.kernel and STATUS.ok or STATUS.differs
end

function COMMANDS.tune(given)
  local seconds =
    fault.within("--timeout", parameter.parse, { name = "timeout", kind = "integer", min = 1 }, given.timeout)
  if given.manifest and not (given.op and given.shape[1]) then
    fault.raise("tuning a manifest needs --op and --shape")
  elseif not given.manifest and (given.op or given.shape[1] or given.arch or not given.output) then
    fault.raise("give a manifest with --op and --shape, or else only --work and -o to time what was built before")
  elseif given.output and disk.kind(given.output) then
    tuning.read(given.output) -- If it is some other file, say so before the work.
  end
  if given.manifest then
    local calls = tables.map(given.shape, function(text)
      return read_shape(given.op, text)
    end)
    tune_build.run(manifest.read(given.manifest), calls, read_gpu(given.arch), given.work)
  end
  if given.output then
    tune_run.run(given.work, given.output, seconds)
    print(("wrote %s; name it in the manifest as `tuning`, and generate again"):format(given.output))
  else
    print(("built the candidates; on the GPU's machine: moonkiln tune --work %s -o tuning.json"):format(given.work))
  end
  return STATUS.ok
end

---@param arguments string[]
---@return integer status
local function run(arguments)
  local templates = options.templates(arguments)
  if templates then
    extensions.load(templates)
  end
  local parsed, given = options.parser():pparse(arguments)
  if not parsed then
    fault.raise("%s\nSee `moonkiln %s--help`.", given, COMMANDS[arguments[1]] and arguments[1] .. " " or "")
  end
  for _, flag in ipairs({ "output", "work" }) do
    if given[flag] == "" then
      fault.raise_at(parameter.flag(flag), "the name is empty")
    end
  end
  return COMMANDS[given.command](given)
end

---@param arguments string[]
---@return integer status
return function(arguments)
  local is_sound, problem, status = pcall(fault.catch, run, arguments)
  if not is_sound then
    problem = extensions.blame(problem) or error(problem, 0)
  end
  if problem then
    io.stderr:write(problem.place or "moonkiln", ": error: ", problem.message, "\n")
    return STATUS.refused
  end
  return status
end

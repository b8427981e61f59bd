-- The command line.

local argparse = require("argparse")
local fault = require("gen.fault")
local generate = require("gen.generate")
local listing = require("gen.listing")
local manifest = require("gen.manifest")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")
local variants = require("gen.variants")
local version = require("gen.version")

local STATUS = { ok = 0, differs = 1, refused = 2 }

---@return table<string, string> about The keys of a manifest entry, for all operations.
local function entry_keys()
  local about = {
    op = "The operation; `moonkiln list` shows them.",
    arch = "The GPU, such as sm_90a, or portable for all from Ampere on.",
    family = "The instruction family, if not the GPU's best.",
  }
  for _, operation in ipairs(operations.all()) do
    for _, declared in ipairs(operation.parameters) do
      about[declared.name] = about[declared.name] or declared.about
    end
  end
  return about
end

---@param command table
local function accept_manifest_or_flags(command)
  command:argument("manifest", "A Lua file that lists the kernels."):args("?")
  local about = entry_keys()
  local options = tables.map(tables.sorted_keys(about), function(key)
    local option = command:option(parameter.flag(key), about[key]):target("entry_" .. key):argname("<value>")
    return option:count("*")
  end)
  command:group("In place of a manifest (for several values, repeat a flag or use commas)", table.unpack(options))
end

---@return table
local function make_parser()
  local parser = argparse("moonkiln", "Generates CUDA kernels, and one C header that runs them.")
  parser:command_target("command"):help_max_width(100)
  parser:flag("--version", "Show the version and exit."):action(function()
    print("moonkiln " .. version)
    os.exit(STATUS.ok)
  end)

  local generating = parser:command("generate", "Write a bundle.")
  generating:usage("Usage: moonkiln generate (<manifest> | --op <op> --arch <arch> ...) -o <folder> [--embed]")
  accept_manifest_or_flags(generating)
  generating:option("-o --output", "The folder for the bundle."):argname("<folder>"):count(1):overwrite(false)
  generating:flag("--embed", "Run nvcc now, and put the compiled kernels in moonkiln.h.")
  generating:option("--prefix", "Put this before every external symbol.")

  parser:command("check", "Say what differs, with status 1, if a bundle was edited or is stale."):argument("folder")

  local listing_command = parser:command("list", "Show the operations, or the kernels of a manifest.")
  accept_manifest_or_flags(listing_command:usage("Usage: moonkiln list [<manifest> | --op <op> --arch <arch> ...]"))
  return parser
end

---@param options table
---@return Manifest? manifest Nil if neither a file nor flags are given.
local function read_manifest(options)
  local entry = {}
  for key in pairs(entry_keys()) do
    for _, given in ipairs(options["entry_" .. key]) do
      entry[key] = entry[key] or {}
      for value in given:gmatch("[^,%s]+") do
        table.insert(entry[key], value)
      end
    end
  end
  local first_key = tables.sorted_keys(entry)[1]
  if options.manifest and first_key then
    fault.raise("give either a manifest or %s and its fellow flags, not both", parameter.flag(first_key))
  elseif options.manifest then
    return manifest.read(options.manifest)
  elseif first_key and not entry.op then
    fault.raise("--op is missing; legal values: %s", table.concat(operations.names(), ", "))
  end
  return first_key
    and manifest.from_table({ kernels = { entry } }, function(map, key)
      return map == entry and key and parameter.flag(key) or nil
    end)
end

---@type table<string, fun(options: table): integer>
local COMMANDS = {}

function COMMANDS.generate(options)
  local wanted = read_manifest(options)
  if not wanted then
    return fault.raise("give a manifest, or --op and --arch; see `moonkiln list`")
  elseif options.output == "" then
    fault.raise_at("--output", "the folder's name is empty")
  end
  wanted.embed = wanted.embed or options.embed or false
  wanted.prefix = options.prefix and fault.within("--prefix", manifest.parse_prefix, options.prefix) or wanted.prefix
  local count, notes = generate.bundle(wanted, options.output, options.manifest)
  for _, note in ipairs(notes) do
    io.stderr:write("moonkiln: ", note, "\n")
  end
  local form = wanted.embed and "embedded" or "as source"
  print(("%s: %d kernel%s, %s"):format(options.output, count, count == 1 and "" or "s", form))
  return STATUS.ok
end

function COMMANDS.check(options)
  local differences = generate.check(options.folder)
  print(#differences == 0 and options.folder .. ": up to date" or table.concat(differences, "\n"))
  return #differences == 0 and STATUS.ok or STATUS.differs
end

function COMMANDS.list(options)
  local wanted = read_manifest(options)
  io.write(wanted and listing.kernels(variants.kernels(variants.expand(wanted))) or listing.catalogue())
  return STATUS.ok
end

---@param arguments string[]
---@return integer status
local function run(arguments)
  local parsed, options = make_parser():pparse(arguments)
  if not parsed then
    fault.raise("%s\nSee `moonkiln %s--help`.", options, COMMANDS[arguments[1]] and arguments[1] .. " " or "")
  end
  return COMMANDS[options.command](options)
end

---@param arguments string[]
---@return integer status
return function(arguments)
  local problem, status = fault.catch(run, arguments)
  if problem then
    io.stderr:write(problem.place or "moonkiln", ": error: ", problem.message, "\n")
    return STATUS.refused
  end
  return status
end

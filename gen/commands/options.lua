-- The command line's grammar, and the manifest that its options stand for.

local arch = require("gen.arch")
local argparse = require("argparse")
local fault = require("gen.fault")
local init = require("gen.commands.init")
local manifest = require("gen.manifest.reader")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")
local version = require("gen.version")

local options = {}

local MODEL_DTYPE = { name = "dtype", kind = "dtype", values = { "bf16", "f16" } }
local SHAPE_HELP = "Such as batch=4,seq=4096,heads=32,head_dim=128,causal; `moonkiln list` shows the keys."

---@return table<string, string> about The keys of a manifest entry, for all operations.
local function entry_keys()
  local about = {
    op = "The operation; `moonkiln list` shows them.",
    arch = "The GPU, such as sm_90a; native for this machine's; portable for all from Ampere on.",
    family = "The instruction family, if not the GPU's default: " .. table.concat(tables.names(arch.families()), ", "),
  }
  for _, operation in ipairs(operations.all()) do
    for _, declared in ipairs(operation.parameters) do
      if not declared.section then -- only a manifest can define its values
        about[declared.name] = about[declared.name] or declared.about
      end
    end
  end
  return about
end

---@param command table
---@param keys string[]
---@return table[] options
local function accept_entry_keys(command, keys)
  local about = entry_keys()
  return tables.map(keys, function(key)
    return command:option(parameter.flag(key), about[key]):target("entry_" .. key):argname("<value>"):count("*")
  end)
end

---@param command table
---@return table option
local function accept_model(command)
  command:flag("--train", "With --model: add the kernels for gradients.")
  return command:option("--model", "A Hugging Face config.json, or its folder."):argname("<config>"):overwrite(false)
end

---@param command table
---@param usage string
local function accept_any_source(command, usage)
  command:usage("Usage: moonkiln " .. usage)
  command:argument("manifest", "A Lua file that lists the kernels."):args("?")
  accept_model(command)
  local flags = accept_entry_keys(command, tables.sorted_keys(entry_keys()))
  command:group("In place of a manifest (for several values, repeat a flag or use commas)", table.unpack(flags))
end

---@param add fun(name: string, about: string): table
local function add_bundle_commands(add)
  local generating = add("generate", "Write a bundle.")
  accept_any_source(generating, "generate (<manifest> | --model <config> --arch <arch> | --op <op> ...) -o <folder>")
  generating:option("-o --output", "The folder for the bundle."):argname("<folder>"):count(1):overwrite(false)
  generating:flag("--embed", "Run nvcc now, and put the compiled kernels in moonkiln.h.")
  generating:option("--prefix", "Put this before every external symbol.")
  generating:option("--tuning", "A file from `moonkiln tune`."):argname("<file>")

  local starting = add("init", "Write a commented manifest for a model.")
  accept_model(starting):count(1)
  accept_entry_keys(starting, { "arch", "dtype" })
  starting:option("-o --output", "The manifest, which must not exist yet.", "moonkiln.lua"):argname("<file>")

  add("check", "Say what differs, with status 1, if a bundle was edited or is stale."):argument("folder")
  local listing = add("list", "Show the operations, or the kernels of a manifest or a bundle.")
  accept_any_source(listing, "list [<manifest> | <folder> | --model <config> --arch <arch> | --op <op> ...]")
end

---@param add fun(name: string, about: string): table
local function add_shape_commands(add)
  local explaining = add("explain", "Show which kernel a bundle takes for a call, and why the others lose.")
  explaining:argument("folder")
  explaining:option("--op", "The operation."):count(1):overwrite(false)
  explaining:option("--shape", SHAPE_HELP):count(1):overwrite(false)
  explaining:option("--arch", "The GPU.", "native")
  explaining:option("-D", "A macro, as for the compiler."):target("macros"):argname("<macro>"):count("*")

  local tuning = add("tune", "Time every legal tile on your shapes, and write the winners to a tuning file.")
  tuning:argument("manifest", "Leave it out to time the candidates that are in --work already."):args("?")
  tuning:option("--op", "The operation."):overwrite(false)
  tuning:option("--shape", SHAPE_HELP .. " Repeat it for more."):count("*")
  tuning:option("--arch", "The GPU, if not this machine's.")
  tuning:option("-o --output", "The tuning file. Leave it out to build the candidates only."):argname("<file>")
  tuning:option("--work", "The folder for candidates and logs.", "moonkiln-trials"):argname("<folder>")
  tuning:option("--timeout", "The most seconds for one kernel on one shape.", "30"):argname("<seconds>")
end

---@return table parser
function options.parser()
  local parser = argparse("moonkiln", "Generates CUDA kernels, and one C header that runs them.")
  parser:command_target("command"):help_max_width(100)
  parser:flag("--version", "Show the version and exit."):action(function()
    print("moonkiln " .. version)
    os.exit(0)
  end)
  local function add(name, about)
    local command = parser:command(name, about)
    command:option("--templates", "A folder of your own operations."):argname("<folder>"):overwrite(false)
    return command
  end
  add_bundle_commands(add)
  add_shape_commands(add)
  return parser
end

---The user's operations add flags, so their folder is needed before there can be a parser.
---@param arguments string[]
---@return string? folder
function options.templates(arguments)
  for index, argument in ipairs(arguments) do
    local folder = argument == "--templates" and arguments[index + 1] or argument:match("^%-%-templates=(.*)")
    if folder then
      return folder
    end
  end
  return nil
end

---@param given table
---@return table<string, string[]> entry
local function entry_of(given)
  local entry = {}
  for key in pairs(entry_keys()) do
    for _, values in ipairs(given["entry_" .. key] or {}) do
      entry[key] = entry[key] or {}
      for value in values:gmatch("[^,%s]+") do
        table.insert(entry[key], value)
      end
    end
  end
  return entry
end

---@param given table
---@return string text The manifest for --model.
---@return string[] notes
function options.model_manifest(given)
  local entry = entry_of(given)
  for _, key in ipairs(tables.sorted_keys(entry)) do
    if key ~= "arch" and key ~= "dtype" then
      fault.raise("%s does not go with --model; edit the manifest that `moonkiln init` writes", parameter.flag(key))
    end
  end
  if not (entry.arch or {})[1] then
    fault.raise("--arch is missing; legal values: native, %s", table.concat(tables.names(arch.all()), ", "))
  end
  local archs = tables.map(entry.arch, function(spelling)
    return fault.within("--arch", arch.parse, spelling).name
  end)
  local dtype = entry.dtype and fault.within("--dtype", parameter.parse, MODEL_DTYPE, table.concat(entry.dtype, ","))
  return init.manifest({ path = given.model, archs = archs, dtype = dtype and dtype.name, train = given.train })
end

---@param given table
---@return Manifest? manifest Nil if neither a file, a model nor flags are given.
---@return string[] notes
function options.manifest(given)
  local entry = entry_of(given)
  local first_key = given.model and "model" or tables.sorted_keys(entry)[1]
  if given.train and not given.model then
    fault.raise("--train needs --model")
  elseif given.manifest and first_key then
    fault.raise("give either a manifest or %s and its fellow flags, not both", parameter.flag(first_key))
  elseif given.manifest then
    return manifest.read(given.manifest), {}
  elseif given.model then
    local text, notes = options.model_manifest(given)
    return manifest.parse(text, "--model"), notes
  elseif first_key and not entry.op then
    fault.raise("--op is missing; legal values: %s", table.concat(operations.names(), ", "))
  end
  local function locate(map, key)
    return map == entry and key and parameter.flag(key) or nil
  end
  return first_key and manifest.from_table({ kernels = { entry } }, locate), {}
end

return options

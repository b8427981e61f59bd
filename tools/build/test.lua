-- Builds and runs test suites, and counts the outcomes. See tools/test.

local disk = require("gen.disk")
local fault = require("gen.fault")
local graph = require("tools.build.graph")
local json = require("gen.json")
local nvcc = require("gen.bundle.nvcc")
local shell = require("tools.build.shell")
local suites = require("tools.build.suites")
local tables = require("gen.tables")
local units = require("tools.build.units")
local variants = require("gen.manifest.variants")

local USAGE = [[
Usage: tools/test [SUITE...] [--gpu | --nvcc] [--only PATTERN] [CRITERION FLAGS]

With no SUITE, runs all that this machine allows. A suite is a folder under tests/.
  --gpu           run on the GPU rather than the emulator
  --nvcc          only compile the kernels for the GPU, and show their registers
  --only PATTERN  build only the kernels whose names match a Lua pattern
Other flags, such as --filter 'suite/*' or --verbose, go to Criterion. With any, scripts and random orders are left out.
MOONKILN_JOBS sets how many compilers or tests run at once, and MOONKILN_EMULATE which GPU is emulated.]]

local STATUS_SKIPPED = 77
---Several scripts build the emulator as a user would. Through ccache, only the first of them pays for that.
local CACHED_CXX = "/usr/lib/ccache/g++"
local SCRIPTS_CXX = os.getenv("CXX") or disk.kind(CACHED_CXX) and CACHED_CXX or "g++"
local SEED = 1
---Criterion's words for a test that --filter left out. One that skips itself gives its own reason.
local FILTERED_OUT = "The test was skipped."

---@class TestOptions
---@field names string[]
---@field gpu boolean?
---@field nvcc boolean?
---@field only string?
---@field criterion string[]

local totals = { passed = 0, failed = 0, skipped = 0 }
---@type string[]
local remarks = {}

---@param outcome "passed"|"failed"|"skipped"
---@param what string
---@param number integer?
local function count(outcome, what, number)
  number = number or 1
  totals[outcome] = totals[outcome] + number
  if outcome ~= "passed" and number > 0 then
    remarks[#remarks + 1] = ("%s: %s%s"):format(outcome, number > 1 and number .. " in " or "", what)
  end
end

---@param arguments string[]
---@return TestOptions
local function parse(arguments)
  local options = { names = {}, criterion = {} }
  while #arguments > 0 do
    local word = table.remove(arguments, 1)
    if word == "--help" or word == "-h" then
      print(USAGE)
      os.exit(0)
    elseif word == "--gpu" or word == "--nvcc" then
      options[word:sub(3)] = true
    elseif word == "--only" then
      options.only = table.remove(arguments, 1) or fault.raise("--only needs a pattern")
    else
      table.insert((word:match("^%-") or #options.criterion > 0) and options.criterion or options.names, word)
    end
  end
  return options
end

---@param title string
---@param describe fun(): string[] Adds build statements, and returns the targets.
---@param keep_going boolean?
---@return string[]? targets Nil, and one failure counted, if they could not be built.
local function build(title, describe, keep_going)
  print("== " .. title)
  local problem, targets = fault.catch(describe)
  if not problem and graph.build(targets, keep_going) then
    return targets
  end
  io.stderr:write(problem and tostring(problem) .. "\n" or "")
  count("failed", "the build of " .. title)
  return nil
end

---@param path string Criterion's report, which a crash may leave absent or cut short.
---@param title string
local function count_report(path, title)
  local report = json.decode(disk.read_if_present(path) or "") or {}
  local skipped = report.skipped or 0
  for _, suite in ipairs(report.test_suites or {}) do
    for _, test in ipairs(suite.tests) do
      skipped = skipped - (test.messages and test.messages[1] == FILTERED_OUT and 1 or 0)
    end
  end
  count("passed", title, report.passed or 0)
  count("failed", title, report.failed or 0)
  count("skipped", title, skipped)
end

---@param title string
---@param describe fun(): string Adds build statements, and returns the program.
---@param environment string[]
---@param flags string[] For Criterion.
local function run_criterion(title, describe, environment, flags)
  local targets = build(title, function()
    return { describe() }
  end)
  if not targets then
    return
  end
  local report = targets[1] .. ".json"
  os.remove(report)
  local command = { targets[1], "--jobs=" .. shell.JOBS, "--json=" .. report }
  local status = shell.run(tables.join({ "env" }, environment, command, flags))
  local failed_before = totals.failed
  count_report(report, title)
  if status ~= 0 and totals.failed == failed_before then
    count("failed", ("%s (status %d)"):format(title, status))
  end
end

---@param script string
---@param status integer
local function count_script(script, status)
  count(status == 0 and "passed" or status == STATUS_SKIPPED and "skipped" or "failed", script)
end

---@param script string
local function run_script(script)
  local is_built = build(script, function()
    return script:match("%.lua$") and {} or { suites.emulator() }
  end)
  if is_built then
    count_script(script, shell.run({ "env", "CXX=" .. SCRIPTS_CXX, script }))
  end
end

---Each kernel that compiles without a spill or a C75xx line counts as a test that passed.
---@param manifest_path string
---@param options TestOptions
local function compile_kernels(manifest_path, options)
  local title = "the kernels of " .. manifest_path
  if not nvcc.find() then
    return count("skipped", title .. " (no nvcc)")
  end
  local objects = build(title, function()
    local selection = units.select(manifest_path, options.only)
    return tables.map(variants.kernels(selection.variants), function(kernel)
      return units.kernel_object(kernel, selection.prefix, { name = "gpu" })
    end)
  end, true) or {}
  for _, object in ipairs(options.nvcc and objects or {}) do
    print(("%s: %s"):format(object, disk.read(object .. ".log"):match("Used ([^\n]*)")))
  end
  count("passed", title, #objects)
end

---@param suite Suite
---@param options TestOptions
local function run_on_gpu(suite, options)
  local title = suite.name .. " on a GPU"
  if not (shell.output({ "nvidia-smi", "-L" }) or ""):match("^GPU") then
    count("skipped", title .. " (none here)")
  elseif not nvcc.find() then
    count("skipped", title .. " (no nvcc)")
  else
    run_criterion(title, function()
      return suites.program(suite, { name = "gpu" }, options.only)
    end, {}, options.criterion)
  end
end

---@class Emulation
---@field title string
---@field environment string[]
---@field flags string[] For Criterion.

---One run on Hopper, and one on Blackwell for the tcgen05 kernels.
---@param suite Suite
---@param options TestOptions
---@return Emulation[]
local function emulated_gpus(suite, options)
  local chosen, flags = os.getenv("MOONKILN_EMULATE"), options.criterion
  local usual = { title = "emulated", environment = { "MOONKILN_EMULATE=" .. (chosen or "sm_90a") }, flags = flags }
  local _, tcgen05 = fault.catch(suites.tcgen05_variants, { suite }, options.only) -- the build reports a bad manifest
  if chosen or not (tcgen05 and tcgen05[1]) then
    return { usual }
  end
  table.insert(usual.environment, "MOONKILN_TEST_FAMILY=mma,wgmma")
  local environment = { "MOONKILN_EMULATE=sm_100a", "MOONKILN_TEST_FAMILY=tcgen05" }
  local blackwell = { title = "emulated as sm_100a", environment = environment, flags = flags }
  return #tcgen05 < #units.select(suite.manifest, options.only).variants and { usual, blackwell } or { blackwell }
end

---Some races show only when threads run in another order, so the short sweep is repeated in a random one.
---@param suite Suite
---@param options TestOptions
---@return Emulation[]
local function emulations(suite, options)
  local gpus, shuffled = emulated_gpus(suite, options), {}
  if #options.criterion > 0 or os.getenv("MOONKILN_EMULATE_SEED") or not suite.has_sweep then
    return gpus
  end
  for _, gpu in ipairs(gpus) do
    shuffled[#shuffled + 1] = {
      title = ("%s with seed %d"):format(gpu.title, SEED),
      environment = tables.join(gpu.environment, { "MOONKILN_EMULATE_SEED=" .. SEED, "MOONKILN_TEST_DEPTH=quick" }),
      flags = { "--filter=*/sweep" },
    }
  end
  return tables.join(gpus, shuffled)
end

---@param suite Suite
---@param options TestOptions
local function run_on_host(suite, options)
  if suite.has_kernels then
    for _, emulation in ipairs(emulations(suite, options)) do
      run_criterion(suite.name .. ", " .. emulation.title, function()
        return suites.program(suite, { name = "emulator" }, options.only)
      end, emulation.environment, emulation.flags)
    end
  elseif #suite.sources > 0 then
    run_criterion(suite.name, function()
      return suites.host_program(suite)
    end, {}, options.criterion)
  end
  for _, script in ipairs(#options.criterion == 0 and suite.scripts or {}) do
    run_script(script)
  end
end

---@param suite Suite
---@param options TestOptions
---@param is_everything boolean
local function run_suite(suite, options, is_everything)
  if options.nvcc then
    if suite.manifest and not is_everything then
      compile_kernels(suite.manifest, options)
    end
    return
  end
  if not options.gpu then
    run_on_host(suite, options)
  end
  if suite.runs_on_gpu and (options.gpu or is_everything) then
    run_on_gpu(suite, options)
  end
end

local options = parse({ ... })
local is_everything = #options.names == 0 and not options.gpu
local uses_idle_time = is_everything and not options.nvcc and #options.criterion == 0
local in_turn, started = {}, {}
for _, suite in ipairs(suites.find(options.names)) do
  if uses_idle_time and suite.runs_when_idle then
    for _, script in ipairs(suite.scripts) do
      started[#started + 1] = { script = script, finish = shell.start_idle({ script }) }
    end
  else
    in_turn[#in_turn + 1] = suite
  end
end
for _, suite in ipairs(in_turn) do
  run_suite(suite, options, is_everything)
end
if is_everything then
  compile_kernels(units.DEFAULT_MANIFEST, options)
end
for _, job in ipairs(started) do
  print("== " .. job.script)
  count_script(job.script, job.finish())
end

remarks[#remarks + 1] = ("%d passed, %d failed, %d skipped"):format(totals.passed, totals.failed, totals.skipped)
print("\n" .. table.concat(remarks, "\n"))
return (totals.failed > 0 or totals.passed + totals.skipped == 0) and 1 or 0

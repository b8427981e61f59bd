-- The way from a manifest to a bundle in a folder, and the check that a folder still matches.

local api = require("gen.bundle.api")
local arch = require("gen.arch")
local bundle = require("gen.bundle.sources")
local canonical = require("gen.manifest.canonical")
local disk = require("gen.disk")
local extensions = require("gen.extensions")
local fault = require("gen.fault")
local files = require("host.files")
local manifest = require("gen.manifest.reader")
local nvcc = require("gen.bundle.nvcc")
local output = require("gen.bundle.output")
local record = require("gen.bundle.record")
local tables = require("gen.tables")
local tuning = require("gen.bundle.tuning")
local variants = require("gen.manifest.variants")
local version = require("gen.version")

local generate = {}

local MANIFEST_NAME = "manifest.lua"

---@param spec BundleSpec
---@param sources table<string, string>
---@return string hash Lets `check` find a stale embedded bundle without running nvcc.
local function embedded_inputs(spec, sources)
  local recipes = {}
  for _, kernel in ipairs(spec.kernels) do
    recipes[kernel.name] = { fatbin = table.concat(tables.join(nvcc.FLAGS, bundle.gencode(kernel)), " ") }
  end
  return files.sha256(record.encode(sources) .. record.encode(bundle.embedded_files(spec, recipes)))
end

---@param kernels Kernel[]
---@return string[] notes
local function opt_in_notes(kernels)
  local stand_ins, caveats = {}, {}
  for _, kernel in ipairs(kernels) do
    local wanted, caveat = kernel.helper_names and kernel.variant.stands_in_for, arch.family(kernel.family).opt_in
    stand_ins[#stand_ins + 1] = wanted
      and ("%s stands in for a %s kernel, as that family does not cover it"):format(kernel.name, wanted)
    caveats[#caveats + 1] = caveat and ("the %s kernels %s"):format(kernel.family, caveat)
  end
  return tables.join(stand_ins, tables.distinct(caveats))
end

---@param wanted Manifest
---@return BundleSpec spec
---@return string[] notes
function generate.specify(wanted)
  local spec = { prefix = wanted.prefix, kernels = variants.kernels(variants.expand(wanted)) }
  local notes = wanted.tuning and tuning.apply(wanted.tuning, spec) or {}
  return spec, tables.join(notes, opt_in_notes(spec.kernels))
end

---An input that was written or edited in the bundle's own folder is the user's, and stays out of the record.
---@param folder string
---@param name string
---@param source string? Where it was read.
---@return boolean
local function is_users_own(folder, name, source)
  if not (source and disk.is_same_file(source, folder .. "/" .. name)) then
    return false
  end
  local earlier = record.read(folder .. "/" .. record.NAME)
  return not (earlier and record.matches(disk.read(source), earlier.files[name]))
end

---Adds all that regenerating the bundle needs: its manifest, its tuning file and the user's templates.
---@param texts table<string, string>
---@param wanted Manifest
---@param folder string
---@param manifest_path string?
local function carry_inputs(texts, wanted, folder, manifest_path)
  local text = canonical.manifest(wanted, variants.expand(wanted))
  if not is_users_own(folder, MANIFEST_NAME, manifest_path) or disk.holds(assert(manifest_path), text) then
    texts[MANIFEST_NAME] = text
  end
  local sources = tables.copy(extensions.sources)
  sources[canonical.TUNING_NAME] = wanted.tuning
  for name, source in pairs(sources) do
    texts[name] = not is_users_own(folder, name, source) and disk.with_line_feeds(disk.read(source)) or nil
  end
end

---@param wanted Manifest
---@param folder string
---@param manifest_path string? Where `wanted` was read from.
---@return integer kernel_count
---@return string[] notes
function generate.bundle(wanted, folder, manifest_path)
  local spec, notes = generate.specify(wanted)
  local texts, embedding = bundle.source_files(spec), nil
  if wanted.embed then
    local images, toolkit = nvcc.compile(spec)
    embedding = { inputs = embedded_inputs(spec, texts), images = images, toolkit = toolkit }
    texts, notes = bundle.embedded_files(spec, images, toolkit), tables.join(notes, nvcc.warnings(images))
  end
  carry_inputs(texts, wanted, folder, manifest_path)
  local record_text = record.encode(texts, embedding, { prefix = spec.prefix, api = api.as_json() })
  return #spec.kernels, tables.join(notes, output.write(folder, texts, record_text))
end

---@param folder string
---@param recorded Record
---@param differences table<string, string> Gains the files that their manifest would now change.
local function find_stale(folder, recorded, differences)
  local wanted = manifest.read(folder .. "/" .. MANIFEST_NAME)
  local spec = generate.specify(wanted)
  local sources = bundle.source_files(spec)
  local stale = recorded.generator == version and "stale: its manifest now gives other text"
    or ("stale: written by moonkiln %s, and this is %s"):format(fault.show(recorded.generator), version)
  if recorded.form == "embedded" or wanted.embed then
    local is_fresh = recorded.inputs == embedded_inputs(spec, sources)
    differences["moonkiln.h"] = differences["moonkiln.h"] or not is_fresh and stale or nil
    return
  end
  for name, hash in pairs(record.hashes(sources)) do
    if hash ~= recorded.files[name] then
      differences[name] = differences[name] or recorded.files[name] and stale or "missing"
    end
  end
  for name in pairs(recorded.files) do
    local is_input = name == MANIFEST_NAME or name == canonical.TUNING_NAME or name:match("^templates/")
    if not sources[name] and not is_input then
      differences[name] = differences[name] or "no longer needed"
    end
  end
end

---@param folder string
---@return string[] differences One line for each file; empty if the bundle is whole and fresh.
function generate.check(folder)
  if output.was_interrupted(folder) then
    return { folder .. ": generation was interrupted; run it again" }
  end
  local recorded, differences = record.of_bundle(folder), {}
  for name, hash in pairs(recorded.files) do
    local text = disk.read_if_present(folder .. "/" .. name)
    differences[name] = not text and "missing" or text and not record.matches(text, hash) and "edited" or nil
  end
  if disk.kind(folder .. "/" .. MANIFEST_NAME) ~= "file" then
    differences[MANIFEST_NAME] = "missing"
  else
    local problem = fault.catch(find_stale, folder, recorded, differences)
    differences[MANIFEST_NAME] = problem and "unusable: " .. tostring(problem) or differences[MANIFEST_NAME]
  end
  return tables.map(tables.sorted_keys(differences), function(name)
    return ("%s/%s: %s"):format(folder, name, differences[name])
  end)
end

return generate

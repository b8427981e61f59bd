-- The way from a manifest to a bundle in a folder, and the check that a folder still matches.

local bundle = require("gen.bundle")
local canonical = require("gen.canonical")
local disk = require("gen.disk")
local fault = require("gen.fault")
local files = require("host.files")
local manifest = require("gen.manifest")
local nvcc = require("gen.nvcc")
local output = require("gen.output")
local record = require("gen.record")
local tables = require("gen.tables")
local variants = require("gen.variants")
local version = require("gen.version")

local generate = {}

local MANIFEST_NAME = "manifest.lua"

---@param spec { prefix: string, kernels: Kernel[] }
---@param sources table<string, string>
---@return string hash Lets `check` find a stale embedded bundle without running nvcc.
local function embedded_inputs(spec, sources)
  local recipes = {}
  for _, kernel in ipairs(spec.kernels) do
    recipes[kernel.name] = table.concat(tables.join(nvcc.FLAGS, kernel.arch.gencode[kernel.family]), " ")
  end
  return files.sha256(record.encode(sources) .. record.encode(bundle.embedded_files(spec, recipes)))
end

---A manifest that was written or edited in the bundle's own folder is the user's, and stays.
---@param folder string
---@param manifest_path string?
---@param canonical_text string
---@return boolean
local function keeps_own_manifest(folder, manifest_path, canonical_text)
  if not (manifest_path and disk.is_same_file(manifest_path, folder .. "/" .. MANIFEST_NAME)) then
    return false
  end
  local text, earlier = disk.read(manifest_path), record.read(folder .. "/" .. record.NAME)
  return text ~= canonical_text and not (earlier and earlier.files[MANIFEST_NAME] == files.sha256(text))
end

---@param wanted Manifest
---@param folder string
---@param manifest_path string? Where `wanted` was read from.
---@return integer kernel_count
---@return string[] notes
function generate.bundle(wanted, folder, manifest_path)
  local list = variants.expand(wanted)
  local spec = { prefix = wanted.prefix, kernels = variants.kernels(list) }
  local texts, inputs = bundle.source_files(spec), nil
  if wanted.embed then
    inputs = embedded_inputs(spec, texts)
    texts = bundle.embedded_files(spec, nvcc.compile(spec.kernels, texts))
  end
  local text = canonical.manifest(wanted, list)
  if not keeps_own_manifest(folder, manifest_path, text) then
    texts[MANIFEST_NAME] = text
  end
  return #spec.kernels, output.write(folder, texts, record.encode(texts, inputs))
end

---@param folder string
---@param recorded Record
---@param differences table<string, string> Gains the files that their manifest would now change.
local function find_stale(folder, recorded, differences)
  local wanted = manifest.read(folder .. "/" .. MANIFEST_NAME)
  local spec = { prefix = wanted.prefix, kernels = variants.kernels(variants.expand(wanted)) }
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
    if not sources[name] and name ~= MANIFEST_NAME then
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
  local recorded = record.read(folder .. "/" .. record.NAME)
  if not recorded then
    return fault.raise_at(folder, "is not a bundle: it has no %s", record.NAME)
  end
  local differences = {}
  for name, hash in pairs(recorded.files) do
    local text = disk.read_if_present(folder .. "/" .. name)
    differences[name] = not text and "missing" or files.sha256(text) ~= hash and "edited" or nil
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

-- A bundle's record: which files the generator wrote, and their hashes.

local disk = require("gen.disk")
local fault = require("gen.fault")
local files = require("host.files")
local json = require("dkjson")
local tables = require("gen.tables")
local version = require("gen.version")

---@class ImageFacts
---@field bytes integer
---@field registers integer

---@class Record
---@field format integer
---@field generator string
---@field form "source"|"embedded"
---@field inputs string? Embedded form only: a hash of all that went into it, apart from nvcc.
---@field images table<string, ImageFacts>? Embedded form only, by kernel name.
---@field files table<string, string> The SHA-256 of each file.

local record = {}

record.NAME = "moonkiln.json"

local FORMAT = 1

---@param texts table<string, string>
---@return table<string, string>
function record.hashes(texts)
  local hashes = {}
  for path, text in pairs(texts) do
    hashes[path] = files.sha256(text)
  end
  return hashes
end

---@param images table<string, Image>
---@return table<string, ImageFacts>
function record.facts(images)
  local facts = {}
  for name, image in pairs(images) do
    facts[name] = { bytes = #image.fatbin, registers = image.registers }
  end
  return facts
end

---@param texts table<string, string>
---@param inputs string? Given for an embedded bundle.
---@param images table<string, Image>?
---@return string
function record.encode(texts, inputs, images)
  local hashes = setmetatable(record.hashes(texts), { __jsonorder = tables.sorted_keys(texts) })
  local form = inputs and "embedded" or "source"
  local fields = { format = FORMAT, generator = version, form = form, inputs = inputs, files = hashes }
  fields.images = images and setmetatable(record.facts(images), { __jsonorder = tables.sorted_keys(images) })
  local order = { "format", "generator", "form", "inputs", "files", "images", "bytes", "registers" }
  return json.encode(fields, { indent = true, keyorder = order }) .. "\n"
end

---Recorded files get replaced and removed, so none may lie outside the bundle.
---@param path any
---@return boolean
local function is_inside(path)
  return type(path) == "string" and path:match("^[%w_][%w_./-]*$") ~= nil and not path:find("..", 1, true)
end

---@param decoded any
---@return boolean
local function is_whole(decoded)
  if type(decoded) ~= "table" or decoded.format ~= FORMAT or type(decoded.files) ~= "table" then
    return false
  end
  for path, hash in pairs(decoded.files) do
    if not is_inside(path) or type(hash) ~= "string" then
      return false
    end
  end
  return true
end

---@param path string
---@return Record? record Nil if there is none.
function record.read(path)
  if not disk.kind(path) then
    return nil
  end
  local _, decoded = pcall(json.decode, disk.read(path))
  if type(decoded) == "table" and type(decoded.format) == "number" and decoded.format > FORMAT then
    fault.raise_at(
      path,
      "has format %s, and moonkiln %s reads format %d; use a newer one",
      decoded.format,
      version,
      FORMAT
    )
  elseif not is_whole(decoded) then
    fault.raise_at(path, "is damaged, or is not a bundle's record; restore it, or generate into an empty folder")
  end
  return decoded --[[@as Record]]
end

---@param folder string
---@return Record
function record.of_bundle(folder)
  return record.read(folder .. "/" .. record.NAME)
    or fault.raise_at(folder, "is not a bundle: it has no %s", record.NAME)
end

return record

-- A bundle's record: which files the generator wrote, and their hashes.

local disk = require("gen.disk")
local dkjson = require("dkjson")
local fault = require("gen.fault")
local files = require("host.files")
local json = require("gen.json")
local tables = require("gen.tables")
local version = require("gen.version")

---@class ImageFacts
---@field bytes integer
---@field registers integer

---@class Record
---@field format integer
---@field generator string
---@field form "source"|"embedded"
---@field prefix string? Like `api`, it is for bindings, and older records lack it.
---@field api Declaration[]?
---@field inputs string? Embedded form only: a hash of all that went into it, apart from nvcc.
---@field toolkit integer? Embedded form only: the version of that nvcc, counted as CUDA_VERSION is.
---@field images table<string, ImageFacts>? Embedded form only, by kernel name.
---@field files table<string, string> The SHA-256 of each file.

---@class Embedding
---@field inputs string
---@field images table<string, Image>
---@field toolkit integer?

local record = {}

record.NAME = "moonkiln.json"

local FORMAT = 1

---@type Schema
local SCHEMA = {
  fields = {
    generator = "string",
    form = "string",
    prefix = { optional = "string" },
    api = { optional = { fields = {} } },
    inputs = { optional = "string" },
    toolkit = { optional = "integer" },
    images = { optional = { each = { fields = { bytes = "integer", registers = "integer" } } } },
    files = { each = "string" },
  },
}

---Git converts line ends on the way into and out of a repository, which is no edit.
---@param text string
---@param hash string? As recorded.
---@return boolean
function record.matches(text, hash)
  local plain = disk.with_line_feeds(text)
  return files.sha256(plain) == hash or files.sha256(text) == hash or files.sha256((plain:gsub("\n", "\r\n"))) == hash
end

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
---@param embedding Embedding?
---@param interface { prefix: string, api: table }?
---@return string
function record.encode(texts, embedding, interface)
  local hashes = setmetatable(record.hashes(texts), { __jsonorder = tables.sorted_keys(texts) })
  local fields = { format = FORMAT, generator = version, form = "source", files = hashes }
  if embedding then
    fields.form, fields.inputs, fields.toolkit = "embedded", embedding.inputs, embedding.toolkit
    fields.images = setmetatable(record.facts(embedding.images), { __jsonorder = tables.sorted_keys(embedding.images) })
  end
  if interface then
    fields.prefix, fields.api = interface.prefix, interface.api
  end
  local order = { "format", "generator", "form", "prefix", "inputs", "toolkit", "files", "images", "api" }
  order = tables.join(order, { "bytes", "registers" })
  return dkjson.encode(fields, { indent = true, keyorder = order }) .. "\n"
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
  if not (json.conforms(decoded, SCHEMA) and decoded.format == FORMAT) then
    return false
  end
  for path in pairs(decoded.files) do
    if not is_inside(path) then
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
  local decoded = json.decode(disk.read(path))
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

-- Keeps compiled kernels between runs. It only ever saves time: whatever goes wrong here counts as a miss.

local disk = require("gen.disk")
local fault = require("gen.fault")
local files = require("host.files")

local cache = {}

local FORMAT = 1
local HASH_LENGTH = 64

---@param name string
---@param suffix string
---@return string?
local function from_environment(name, suffix)
  local value = os.getenv(name) or ""
  return value ~= "" and value .. suffix or nil
end

---@param key string
---@return string? path Nil if there is no place for a cache.
local function path_of(key)
  local folder = from_environment("MOONKILN_CACHE", "")
    or from_environment("XDG_CACHE_HOME", "/moonkiln")
    or from_environment("HOME", "/.cache/moonkiln")
  return folder and ("%s/images-%d/%s"):format(folder, FORMAT, files.sha256(key))
end

---@param key string All that the value depends on.
---@return string? value
function cache.read(key)
  local path = path_of(key)
  local _, text = fault.catch(disk.read, path or "")
  local value = text and text:sub(HASH_LENGTH + 1)
  return value and files.sha256(value) == text:sub(1, HASH_LENGTH) and value or nil
end

---The entry starts with its own hash, so one that is cut short or still being written is not read.
---@param key string
---@param value string
function cache.write(key, value)
  local path = path_of(key)
  if path then
    fault.catch(disk.write, path, files.sha256(value) .. value)
  end
end

return cache

-- Runs at build time: packs the scripts, templates and headers into one C file.
-- Usage: lua5.4 gen/host/pack.lua OUTPUT DEPFILE FOLDER...

local lfs = require("lfs")

local LIBRARIES = { "argparse", "dkjson" }
local ROW_BYTES = 1000

---@type table<string, string> Where each asset is read from.
local sources = {}
---@type string[] Folders count too, so that a new file triggers a build.
local dependencies = {}

---@param folder string
local function collect(folder)
  if not lfs.attributes(folder) then
    return
  end
  dependencies[#dependencies + 1] = folder
  for name in lfs.dir(folder) do
    local path = folder .. "/" .. name
    if not (name:match("^%.") or name:match("~$") or path:match("^gen/.*%.[ch]$") or path == arg[0]) then
      if lfs.attributes(path, "mode") == "directory" then
        collect(path)
      else
        sources[path] = path
      end
    end
  end
end

---@param text string
---@return string
local function c_string(text)
  local rows = {}
  for first = 1, math.max(#text, 1), ROW_BYTES do
    local row = text:sub(first, first + ROW_BYTES - 1):gsub('[%c"\\?\128-\255]', function(byte)
      return ("\\%03o"):format(byte:byte())
    end)
    rows[#rows + 1] = '"' .. row .. '"'
  end
  return table.concat(rows, "\n")
end

for index = 3, #arg do
  collect(arg[index])
end
for _, name in ipairs(LIBRARIES) do
  sources[name .. ".lua"] = assert(package.searchpath(name, package.path))
end

local paths = {}
for path in pairs(sources) do
  paths[#paths + 1] = path
end
table.sort(paths)

local output <close> = assert(io.open(arg[1], "w"))
assert(output:write('#include "host.h"\n\nconst host_asset host_assets[] = {\n'))
for _, path in ipairs(paths) do
  local file <close> = assert(io.open(sources[path], "rb"))
  local text = assert(file:read("a"))
  assert(output:write(("{%s, %d,\n%s},\n"):format(c_string(path), #text, c_string(text))))
  dependencies[#dependencies + 1] = sources[path]
end
assert(output:write("{NULL, 0, NULL}};\n"))

local depfile <close> = assert(io.open(arg[2], "w"))
assert(depfile:write(arg[1], ": ", table.concat(dependencies, " "), "\n"))

-- Files and folders. Failures are faults that name the path and the system's reason.

local fault = require("gen.fault")
local files = require("host.files")
local lfs = require("lfs")

local disk = {}

---@param action string
---@param path string
---@param result any
---@param message string?
---@return any result
local function must(action, path, result, message)
  if not result then
    fault.raise_at(path, "cannot %s: %s", action, (tostring(message):gsub("^.*: ", "")))
  end
  return result
end

---@param path string
---@return string? kind "file", "directory" and so on, or nil if nothing is there.
function disk.kind(path)
  return (lfs.attributes(path, "mode")) or (lfs.symlinkattributes(path, "mode"))
end

---@param a string
---@param b string
---@return boolean
function disk.is_same_file(a, b)
  local first, second = lfs.attributes(a), lfs.attributes(b)
  return first ~= nil and second ~= nil and first.dev == second.dev and first.ino == second.ino
end

---@param path string
---@param limit integer? The most bytes to read.
---@return string
function disk.read(path, limit)
  local file <close> = must("read", path, io.open(path, "rb"))
  local text, message = file:read(limit or "a")
  return must("read", path, text or (not message and ""), message)
end

---Undoes what editors add: byte order marks, UTF-16, other line ends and no-break spaces.
---@param path string
---@param megabytes integer The most that it may hold.
---@return string
function disk.read_text(path, megabytes)
  local bytes = disk.read(path, (megabytes << 20) + 1)
  if #bytes > megabytes << 20 then
    fault.raise_at(path, "may be at most %d MB", megabytes)
  end
  local unit = ({ ["\xFF\xFE"] = "<I2", ["\xFE\xFF"] = ">I2" })[bytes:sub(1, 2)]
  local text = unit and bytes:gsub("..", function(pair)
    return utf8.char((unit:unpack(pair)))
  end) or bytes
  return (text:gsub("^\u{FEFF}", ""):gsub("\r\n?", "\n"):gsub("\u{A0}", " "):gsub("\x1A$", ""))
end

---@param text string
---@return string
function disk.with_line_feeds(text)
  return (text:gsub("\r\n", "\n"))
end

---@param path string
---@param text string With line feeds.
---@return boolean holds Whichever line ends the file has.
function disk.holds(path, text)
  return disk.kind(path) == "file" and disk.with_line_feeds(disk.read(path)) == text
end

---@param path string
---@return string?
function disk.read_if_present(path)
  return disk.kind(path) == "file" and disk.read(path) or nil
end

---@param path string
---@return string? folder
function disk.parent(path)
  return path:match("^(.*[^/])/+[^/]+/*$")
end

---Creates a folder and its parents.
---@param path string?
---@return string[] created Innermost first.
function disk.make_folder(path)
  if not path or disk.kind(path) == "directory" then
    return {}
  end
  local created = disk.make_folder(disk.parent(path))
  local made, message = lfs.mkdir(path)
  must("create this folder", path, made or disk.kind(path) == "directory", message)
  if made then
    table.insert(created, 1, path)
  end
  return created
end

---@param path string
---@param text string
---@param durable boolean? Wait until the data is on the disk.
function disk.write(path, text, durable)
  disk.make_folder(disk.parent(path))
  local file <close> = must("write", path, io.open(path, "wb"))
  must("write", path, file:write(text))
  if durable then
    must("write", path, files.sync(file))
  end
  must("write", path, file:close())
end

---@param from string
---@param to string
function disk.move(from, to)
  disk.make_folder(disk.parent(to))
  must("write", to, os.rename(from, to))
end

---Writes a file so that it is either whole or as it was.
---@param path string
---@param text string
function disk.replace(path, text)
  disk.write(path .. ".moonkiln-new", text, true)
  disk.move(path .. ".moonkiln-new", path)
end

---@param folder string
---@return string[] names Sorted; empty if there is no such folder.
function disk.list(folder)
  local names = {}
  if disk.kind(folder) == "directory" then
    for name in lfs.dir(folder) do
      names[#names + 1] = name ~= "." and name ~= ".." and name or nil
    end
  end
  table.sort(names)
  return names
end

---Removes whatever is there, without following links.
---@param path string
function disk.remove_tree(path)
  if lfs.symlinkattributes(path, "mode") == "directory" then
    for _, name in ipairs(disk.list(path)) do
      disk.remove_tree(path .. "/" .. name)
    end
  end
  os.remove(path)
end

---A temporary folder, removed when the `<close>` variable that holds it goes out of scope.
---@return { path: string }
function disk.scratch_folder()
  local parent = os.getenv("TMPDIR") or ""
  parent = parent ~= "" and parent or "/tmp"
  local path = must("create a folder here", parent, files.make_unique_folder(parent .. "/moonkiln-"))
  return setmetatable({ path = path }, {
    __close = function()
      disk.remove_tree(path)
    end,
  })
end

---Waits for sole use of a folder.
---@param folder string
---@return file* lock Close it to let others in.
function disk.lock(folder)
  local handle = must("open", folder, io.open(folder, "r"))
  files.lock(handle) -- Some network file systems cannot lock; they get no protection.
  return handle
end

return disk

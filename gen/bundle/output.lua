-- Puts a bundle into its folder so that nothing is lost on the way.
--
-- All that changes is first written under STAGE, the record last. Until that record appears the
-- folder is untouched, and a failure only removes STAGE. Once it is there only renames remain,
-- and if a kill interrupts those, the next run finishes them.

local disk = require("gen.disk")
local fault = require("gen.fault")
local files = require("host.files")
local lfs = require("lfs")
local record = require("gen.bundle.record")
local tables = require("gen.tables")

local output = {}

local STAGE = ".moonkiln-stage"

---@param folder string
---@return boolean
function output.was_interrupted(folder)
  return disk.kind(("%s/%s/%s"):format(folder, STAGE, record.NAME)) ~= nil
end

---@param folder string
---@return table<string, string> hashes Of the files that the last run wrote.
local function owned_files(folder)
  local earlier = record.read(folder .. "/" .. record.NAME)
  return earlier and earlier.files or {}
end

---@param path string
---@param hash string?
---@return boolean
local function was_edited(path, hash)
  local text = disk.read_if_present(path)
  return text ~= nil and not record.matches(text, hash)
end

---@param path string
---@return string path Where it went.
local function set_aside(path)
  local aside, number = path .. ".edited", 1
  while disk.kind(aside) do
    number = number + 1
    aside = ("%s.edited%d"):format(path, number)
  end
  disk.move(path, aside)
  return aside
end

---Moves a complete stage into place. It can be repeated after a kill at any point.
---@param folder string
---@param notes string[] Gains what the user should be told.
local function commit(folder, notes)
  local stage, owned = folder .. "/" .. STAGE, owned_files(folder)
  local wanted = assert(record.read(stage .. "/" .. record.NAME)).files
  for _, name in ipairs(tables.sorted_keys(wanted)) do
    local staged, path = stage .. "/" .. name, folder .. "/" .. name
    if disk.kind(staged) then
      if was_edited(path, owned[name]) then
        notes[#notes + 1] = ("%s had been edited; that version is now %s"):format(path, set_aside(path))
      end
      disk.move(staged, path)
    end
  end
  for _, name in ipairs(tables.sorted_keys(owned)) do
    local path = folder .. "/" .. name
    if not wanted[name] and not was_edited(path, owned[name]) then
      os.remove(path)
      lfs.rmdir(disk.parent(path)) -- Succeeds only once it is empty.
    end
  end
  disk.move(stage .. "/" .. record.NAME, folder .. "/" .. record.NAME)
end

---@param folder string
---@param name string
---@param is_owned boolean
local function refuse_if_taken(folder, name, is_owned)
  local path = folder .. "/" .. name
  local kind = disk.kind(path)
  if kind and not (is_owned and kind == "file") then
    fault.raise_at(path, "is in the way, and moonkiln did not write it; move it, or choose another folder")
  end
  local parent = disk.parent(name)
  if parent and disk.kind(folder .. "/" .. parent) ~= "directory" then
    refuse_if_taken(folder, parent, false)
  end
end

---@param folder string
---@param texts table<string, string>
---@param record_text string
---@return boolean has_changes
local function fill_stage(folder, texts, record_text)
  local stage, owned = folder .. "/" .. STAGE, owned_files(folder)
  local changed = tables.map(tables.sorted_keys(texts), function(name)
    return not disk.holds(folder .. "/" .. name, texts[name]) and name or nil
  end)
  if #changed == 0 and disk.holds(folder .. "/" .. record.NAME, record_text) then
    return false
  end
  for _, name in ipairs(changed) do
    refuse_if_taken(folder, name, owned[name] ~= nil)
  end
  local problem = fault.catch(function()
    for _, name in ipairs(changed) do
      disk.write(stage .. "/" .. name, texts[name], true)
      local parent = disk.parent(folder .. "/" .. name) --[[@as string]]
      if disk.kind(parent) and not files.is_writable(parent) then
        fault.raise("cannot write in %s", parent)
      end
    end
    disk.write(stage .. "/.record", record_text, true)
    disk.move(stage .. "/.record", stage .. "/" .. record.NAME)
  end)
  if problem then
    fault.raise_at(folder, "%s; nothing was changed", problem.message)
  end
  return true
end

---Unchanged files keep their timestamps. Of other files, only those in the earlier record are
---replaced or removed, and one that was edited since is kept.
---@param folder string
---@param texts table<string, string> By relative path.
---@param record_text string
---@return string[] notes
function output.write(folder, texts, record_text)
  local created = disk.make_folder(folder)
  local _ <close> = disk.lock(folder)
  local stage, notes = folder .. "/" .. STAGE, {}
  if output.was_interrupted(folder) then
    commit(folder, notes)
  end
  disk.remove_tree(stage)

  local problem, has_changes = fault.catch(fill_stage, folder, texts, record_text)
  if has_changes then
    local _ <close> = files.defer_signals()
    commit(folder, notes)
    disk.remove_tree(stage)
  elseif problem then
    disk.remove_tree(stage)
    for _, path in ipairs(created) do
      lfs.rmdir(path)
    end
    error(problem)
  end
  return notes
end

return output

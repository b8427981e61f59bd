-- Ends the build step of a GPU kernel: fails it on an error, a spill or a C75xx line.
-- Arguments: nvcc's status, and the object, beside which its log lies.

local disk = require("gen.disk")
local nvcc = require("gen.bundle.nvcc")

local status, object = ...
local log = disk.read(object .. ".log")
if status ~= "0" or nvcc.find_defect(log) then
  io.write(log)
  os.remove(object)
  return 1
end
io.write(log:find("warning") and log or "")
return 0

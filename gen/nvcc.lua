-- Compiles kernels to images with nvcc, for the embedded form.

local disk = require("gen.disk")
local fault = require("gen.fault")
local lfs = require("lfs")
local process = require("host.process")
local tables = require("gen.tables")

local nvcc = {}

---With these, ptxas reports all that `nvcc.find_defect` looks for.
nvcc.FLAGS = { "-x", "cu", "-std=c++17", "-O3", "-DMOONKILN_SEPARATE_KERNELS", "-Xptxas=-warn-spills" }

---@return string? program $NVCC, or the one on the PATH or in the usual places.
function nvcc.find()
  local named = os.getenv("NVCC")
  if named and named ~= "" then
    return named
  end
  local folders = ("%s:%s/bin"):format(os.getenv("PATH") or "", os.getenv("CUDA_HOME") or "/usr/local/cuda")
  for folder in folders:gmatch("[^:]+") do
    if disk.kind(folder .. "/nvcc") == "file" then
      return folder .. "/nvcc"
    end
  end
  return nil
end

---Spills, and the C75xx notes (such as serialised wgmma), leave a kernel right but slow.
---@param log string What nvcc printed.
---@return string? line The first that tells of one.
function nvcc.find_defect(log)
  for line in log:gmatch("[^\n]+") do
    if line:find("C75%d%d") or line:find("[1-9]%d* bytes spill") then
      return line
    end
  end
  return nil
end

---@class Job
---@field name string
---@field arguments string[]
---@field log string

---Runs a job on each core. After a failure it starts no more, but waits for those that run.
---@param jobs Job[]
---@param folder string Where they run.
local function run_all(jobs, folder)
  local running, started, finished, failure = {}, 0, 0, nil
  while finished < started or (started < #jobs and not failure) do
    if started < #jobs and started - finished < process.cores() and not failure then
      local job = jobs[started + 1]
      local id, message = process.spawn(job.arguments, job.log, folder)
      if id then
        running[id], started = job, started + 1
      else
        failure = "cannot run " .. message
      end
    else
      local id, status = assert(process.wait())
      local job = running[id]
      if job then
        finished = finished + 1
        local log = disk.read(job.log)
        local cause = status ~= 0 and ("status %d\n%s"):format(status, log) or nvcc.find_defect(log)
        failure = failure or cause and ("nvcc failed on %s: %s"):format(job.name, cause)
      end
    end
  end
  if failure then
    fault.raise("%s", failure)
  end
end

---@param kernels Kernel[]
---@param sources table<string, string> The source form of their bundle.
---@return table<string, string> images A compressed fatbin for each kernel's name.
function nvcc.compile(kernels, sources)
  local program = nvcc.find() or fault.raise("embedding needs nvcc; put it on the PATH, or set NVCC or CUDA_HOME")
  if program:find("^[^/].*/") then
    program = lfs.currentdir() .. "/" .. program
  end
  local scratch <close> = disk.scratch_folder()
  for path, text in pairs(sources) do
    disk.write(scratch.path .. "/" .. path, text)
  end
  -- nvcc hands paths to a shell and may record them in an image, so it sees only relative ones.
  run_all(
    tables.map(kernels, function(kernel)
      local files = { "kernels/" .. kernel.name .. ".cuh", "-o", kernel.name .. ".fatbin" }
      local image_flags = { "-fatbin", "-Xfatbin=-compress-all" }
      local gencode = tables.join(kernel.arch.gencode[kernel.family], kernel.extra_gencode or {})
      return {
        name = kernel.name,
        arguments = tables.join({ program }, nvcc.FLAGS, gencode, image_flags, files),
        log = ("%s/%s.log"):format(scratch.path, kernel.name),
      }
    end),
    scratch.path
  )
  local images = {}
  for _, kernel in ipairs(kernels) do
    images[kernel.name] = disk.read(("%s/%s.fatbin"):format(scratch.path, kernel.name))
  end
  return images
end

return nvcc

-- Compiles kernels to images with nvcc, for the embedded form.

local bundle = require("gen.bundle.sources")
local cache = require("gen.bundle.cache")
local disk = require("gen.disk")
local fault = require("gen.fault")
local programs = require("gen.programs")
local record = require("gen.bundle.record")
local tables = require("gen.tables")

local nvcc = {}

---With these, ptxas reports all that `nvcc.find_defect` looks for.
nvcc.FLAGS = { "-x", "cu", "-std=c++17", "-O3", "-DMOONKILN_SEPARATE_KERNELS", "-Xptxas=-warn-spills" }

local IMAGE_FLAGS = { "-fatbin", "-Xfatbin=-compress-all", "-Xptxas=-v" }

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
      return line:match("%S.*")
    end
  end
  return nil
end

---@class Image
---@field fatbin string Compressed.
---@field registers integer For each thread; the most over its targets.
---@field defect string? See `nvcc.find_defect`.

---@class Compiler
---@field program string
---@field version integer? Counted as CUDA_VERSION is.
---@field identity string Changes whenever it might give other code.

---@return Compiler
local function open_compiler()
  local program = nvcc.find() or fault.raise("embedding needs nvcc; put it on the PATH, or set NVCC or CUDA_HOME")
  local _, banner = programs.run({ program, "--version" })
  local extra_flags = ("%s\n%s"):format(os.getenv("NVCC_PREPEND_FLAGS"), os.getenv("NVCC_APPEND_FLAGS"))
  local major, minor = banner:match("release (%d+)%.(%d+)")
  return {
    program = program:find("/") and programs.absolute(program) or program,
    version = major and tonumber(major) * 1000 + tonumber(minor) * 10,
    identity = banner .. extra_flags,
  }
end

---@param version integer
---@return string text Such as "12.4".
function nvcc.version_text(version)
  return ("%d.%d"):format(version // 1000, version % 1000 // 10)
end

---@param compiler Compiler
---@param kernel Kernel
---@param status integer
---@param log string
local function refuse_failure(compiler, kernel, status, log)
  local oldest = kernel.arch.oldest_nvcc
  local cause = ("status %d"):format(status)
  if compiler.version and compiler.version < oldest then
    local needed, found = nvcc.version_text(oldest), nvcc.version_text(compiler.version)
    cause = ("%s needs nvcc %s or later, and this is %s"):format(kernel.arch.name, needed, found)
  end
  fault.raise("nvcc failed on %s: %s\n%s", kernel.name, cause, log)
end

---@param compiler Compiler
---@param kernel Kernel
---@param prefix string
---@return { sources: table<string, string>, flags: string[], key: string }
local function unit_of(compiler, kernel, prefix)
  local sources = bundle.unit_files(kernel, prefix)
  local flags = tables.join(nvcc.FLAGS, bundle.gencode(kernel), IMAGE_FLAGS)
  return {
    sources = sources,
    flags = flags,
    key = compiler.identity .. table.concat(flags, " ") .. record.encode(sources),
  }
end

---@param key string
---@return Image?
local function cached(key)
  local registers, defect, fatbin = (cache.read(key) or ""):match("^(%d+) ?([^\n]*)\n(.*)$")
  return fatbin and { fatbin = fatbin, registers = tonumber(registers), defect = defect ~= "" and defect or nil }
end

---@param log string
---@return integer
local function most_registers(log)
  local most = 0
  for count in log:gmatch("Used (%d+) registers") do
    most = math.max(most, tonumber(count))
  end
  return most
end

---@param spec BundleSpec
---@return table<string, Image> images Of those kernels that were compiled before.
function nvcc.recall(spec)
  local images = {}
  local _, compiler = fault.catch(open_compiler)
  for _, kernel in ipairs(compiler and spec.kernels or {}) do
    images[kernel.name] = cached(unit_of(compiler, kernel, spec.prefix).key)
  end
  return images
end

---Compiles what the cache lacks, and tells of each kernel on stderr.
---@param spec BundleSpec
---@return table<string, Image> images By kernel name.
---@return integer? version Of nvcc.
function nvcc.compile(spec)
  local compiler, images, jobs, finished = open_compiler(), {}, {}, 0
  local scratch <close> = disk.scratch_folder()

  ---nvcc hands paths to a shell and may record them in an image, so it sees only relative ones.
  local function add_job(kernel, unit)
    local folder = scratch.path .. "/" .. kernel.name
    for path, text in pairs(unit.sources) do
      disk.write(folder .. "/" .. path, text)
    end
    local function finish(status, log)
      if status ~= 0 then
        refuse_failure(compiler, kernel, status, log)
      end
      local fatbin, registers, defect = disk.read(folder .. "/image.fatbin"), most_registers(log), nvcc.find_defect(log)
      images[kernel.name], finished = { fatbin = fatbin, registers = registers, defect = defect }, finished + 1
      cache.write(unit.key, ("%d %s\n"):format(registers, defect or "") .. fatbin)
      local format = "[%d/%d] %s: %d registers, %d KB\n"
      io.stderr:write(format:format(finished, #jobs, kernel.name, registers, (#fatbin + 1023) // 1024))
    end
    local paths = { "kernels/" .. kernel.name .. ".cuh", "-o", "image.fatbin" }
    local arguments = tables.join({ compiler.program }, unit.flags, paths)
    jobs[#jobs + 1] = { arguments = arguments, folder = folder, log = folder .. "/log", finish = finish }
  end

  for _, kernel in ipairs(spec.kernels) do
    local unit = unit_of(compiler, kernel, spec.prefix)
    images[kernel.name] = cached(unit.key)
    if not images[kernel.name] then
      add_job(kernel, unit)
    end
  end
  programs.run_all(jobs)
  return images, compiler.version
end

---@param images table<string, Image>
---@return string[] notes One for each that has a defect.
function nvcc.warnings(images)
  return tables.map(tables.sorted_keys(images), function(name)
    local defect = images[name].defect
    return defect and ("warning: %s is right, but may be slow: %s"):format(name, defect)
  end)
end

return nvcc

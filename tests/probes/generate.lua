--- The real wrappers that the probes name, and the header that those need.
local disk = require("gen.disk")
local tables = require("gen.tables")

local sources = tables.map(disk.list("tests/probes"), function(name)
  -- A wrapper that is handed to a macro has no parenthesis after it, and must look like a call.
  return name:match("%.cuh?$") and (disk.read_if_present("tests/probes/" .. name):gsub("ptx_[%w_]+", "%0(")) or nil
end)

return {
  -- Probes have no stand-ins, so the compiler's pass for the host must see the wrappers too.
  ["kernels/ptx.cuh"] = require("gen.bundle.wrappers").header(sources):gsub("#if MK_COMPILING_MMA", "#if 1"),
  ["kernels/params.h"] = require("gen.bundle.sources").source_files({ prefix = "", kernels = {} })["kernels/params.h"],
}

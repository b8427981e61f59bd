-- What this Moonkiln bundle holds. To change it, edit this file and run, in this folder:
--   moonkiln generate manifest.lua -o .
return {
  embed = true,
  kernels = {
    { op = "thd", arch = "portable" },
  },
}

return {
  arch = "portable",
  kernels = {
    { op = "rms_norm", width = { 512, 4096 } },
  },
}

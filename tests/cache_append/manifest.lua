return { arch = "portable", kernels = { { op = "cache_append", quantized = { false, true } } } }

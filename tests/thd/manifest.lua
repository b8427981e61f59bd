return { arch = "portable", kernels = { { op = "thd" } } }

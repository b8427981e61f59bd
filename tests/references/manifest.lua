-- These tests launch nothing, but the shared test code needs a bundle to link with.
return { arch = "portable", kernels = { { op = "thd" } } }

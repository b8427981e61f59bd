-- Shared test code needs only the API's declarations, which every bundle has. It is compiled once, against this one.
return { arch = "portable", kernels = { { op = "thd" } } }

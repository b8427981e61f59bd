--- The three products that grouped kernels compute; include/grouped_gemm/params.h has the table.

---@class GemmForm
---@field name string
---@field enum string its name in C
---@field ragged "rows"|"depth" the size that the groups divide
---@field rows string? which of N and K each size is
---@field columns string
---@field depth string?
---@field x_transposed boolean? the depth runs down the stored columns
---@field w_transposed boolean?

---@type table<string, GemmForm>
return {
  forward = { name = "forward", enum = "MK_GEMM_FORWARD", ragged = "rows", columns = "n", depth = "k" },
  dx = { name = "dx", enum = "MK_GEMM_DX", ragged = "rows", columns = "k", depth = "n", w_transposed = true },
  dw = {
    name = "dw",
    enum = "MK_GEMM_DW",
    ragged = "depth",
    rows = "n",
    columns = "k",
    x_transposed = true,
    w_transposed = true,
  },
}

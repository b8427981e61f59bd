--- The operators and functions of expressions. Each has C for the types that it takes, in which $a and $b stand for
--- its operands; code.cu.in defines what that calls. Derivatives are expressions over a, b and the result y.

---@class Operator
---@field bool string?
---@field int string?
---@field float string?
---@field gives ValueType? by default the type that it takes
---@field partials string[]? its derivative by each operand; without this or `picks`, it is constant almost everywhere
---@field picks string? whether the result is a, rather than b
---@field is_steep boolean? a partial can be infinite at the edge of its domain

---@param symbol string
---@return string
local function wrapping(symbol)
  return ("(int)((uint32_t)$a %s (uint32_t)$b)"):format(symbol)
end

---@type table<string, Operator>
local operators = {
  ["+"] = { int = wrapping("+"), float = "$a + $b", partials = { "1", "1" } },
  ["-"] = { int = wrapping("-"), float = "$a - $b", partials = { "1", "-1" } },
  ["*"] = { int = wrapping("*"), float = "$a * $b", partials = { "b", "a" } },
  ["/"] = { int = "int_quotient($a, $b)", float = "ptx_divide($a, $b)", partials = { "1 / b", "-y / b" } },
  ["%"] = { int = "int_remainder($a, $b)" },
  ["<<"] = { int = "(int)((uint32_t)$a << ($b & 31))" },
  [">>"] = { int = "$a >> ($b & 31)" },
  ["~"] = { int = "~$a" },
  ["&&"] = { bool = "$a & $b" },
  ["||"] = { bool = "$a | $b" },
  ["!"] = { bool = "!$a" },
  negate = { int = "(int)(0 - (uint32_t)$a)", float = "-$a", partials = { "-1" } },
  promote = { int = "$a", float = "$a", partials = { "1" } },
}
for symbol in ("& | ^"):gmatch("%S+") do
  operators[symbol] = { int = ("$a %s $b"):format(symbol) }
end
for symbol in ("== != < <= > >="):gmatch("%S+") do
  local code = ("$a %s $b"):format(symbol)
  operators[symbol] = { int = code, float = code, gives = "bool" }
end

---@type table<string, Operator>
local functions = {
  abs = { int = "int_abs($a)", float = "fabsf($a)", partials = { "(a > 0) - (a < 0)" } },
  min = { int = "min($a, $b)", float = "fminf($a, $b)", picks = "y == a" },
  max = { int = "max($a, $b)", float = "fmaxf($a, $b)", picks = "y == a" },
  floor_div = { int = "int_floor_quotient($a, $b)" },
  mod = { int = "int_modulus($a, $b)" },
  exp = { float = "exponential($a)", partials = { "y" }, is_steep = true },
  exp2 = { float = "ptx_ex2($a)", partials = { "y * 0.69314718" }, is_steep = true },
  log = { float = "ptx_lg2($a) * 0.69314718f", partials = { "1 / a" }, is_steep = true },
  log2 = { float = "ptx_lg2($a)", partials = { "1.44269504 / a" }, is_steep = true },
  pow = {
    float = "powf($a, $b)",
    partials = { "b == 0 ? 0 : b * pow(a, b - 1)", "y == 0 ? 0 : y * log(a)" },
    is_steep = true,
  },
  sqrt = { float = "sqrtf($a)", partials = { "0.5 / y" }, is_steep = true },
  tanh = { float = "ptx_tanh($a)", partials = { "1 - y * y" } },
  sigmoid = { float = "sigmoid($a)", partials = { "y * (1 - y)" } },
  floor = { float = "floorf($a)" },
  ceil = { float = "ceilf($a)" },
  int = { int = "$a", float = "int_of($a)", gives = "int" },
  float = { float = "$a", partials = { "1" } },
}

return { operator = operators, call = functions }

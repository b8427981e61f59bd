#!/usr/bin/env build/script
-- The C that random expressions become: against the same text compiled as C, and against finite differences.

local disk = require("gen.disk")
local expressions = require("tests.patterns.expressions")
local pattern = require("templates.attention.patterns.pattern")
local rewriting = require("templates.attention.patterns.rewriting")
local template = require("gen.template")
local typing = require("templates.attention.patterns.typing")

math.randomseed(1)
-- Where C leaves the result undefined, and what it is here.
local cases = {
  { "j / (i - i)", "0" },
  { "j % (i - i)", "j" },
  { "0x80000000 / -1", "INT32_MIN" },
  { "2147483647 + 1", "INT32_MIN" },
  { "floor_div(p, 3) * 8 + floor_div(p, -2)", "floor(p / 3.) * 8 + floor(p / -2.)" },
  { "mod(p, 3) * 8 + mod(p, -2)", "(p + 9) % 3 * 8 - (p & 1)" },
  { "floor_div(p, 0) + mod(p, 0)", "p" },
  { "1 << 33", "2" },
  { "int(inf)", "INT32_MAX" },
  { "int(-1e20)", "INT32_MIN" },
  { "int(inf - inf)", "0" },
  -- What is rewritten.
  { "s - 0.5 * abs(p - j) + (j - p)" },
  { "s - float(i) / 8 * abs(j - p)" },
  { "(j - p) * 0.25 + s" },
  { "0.25 * (p - j) - s" },
  { "50 * tanh(s / 50)" },
  { "tanh(i * s) * 2.5" },
  { "-2 * exp(s * j / 8)" },
}
for _ = 1, 200 do
  table.insert(cases, { expressions.integer() })
  table.insert(cases, { expressions.real() })
end

local functions = {}
for index, case in ipairs(cases) do
  local read = expressions.pattern({ score = case[1] })
  local score, factor = rewriting.factored(read.score)
  functions["score_" .. index], case.factor = rewriting.cheaper(score), factor == "scale" and 0.25 or factor or 1
  functions["derivative_" .. index] = read.derivative and rewriting.cheaper(read.derivative)
end

-- The same expressions over an element of a tensor, whose derivative is the sum of those by each read.
for index = #cases - 100, #cases, 2 do
  local score = cases[index][1]:gsub("%f[%w]s%f[%W]", "t[0]") .. " + t[0]"
  local learnt = expressions.pattern({ tensors = { t = "f32" }, gradients = { "t" }, score = score })
  local sum = typing.node("float", "-1")
  for _, read in ipairs(learnt.gradients) do
    sum = typing.node("float", "$a + $b", sum, read.partial)
  end
  functions["by_element_" .. index] = sum
end

local path = "tests/patterns/values.cpp.in"
local names = { cases = cases, functions = functions, code = pattern.code(functions) }
disk.write("build/pattern_values.cpp", template.render_text(disk.read(path), path, names))
local compile = "${CXX:-c++} -std=c++17 -w -fwrapv -Igenerated build/pattern_values.cpp -o build/pattern_values"
assert(os.execute(compile .. " && build/pattern_values"))

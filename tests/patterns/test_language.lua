#!/usr/bin/env build/script
-- What the manifest's patterns accept, and how the rest is refused.

local canonical = require("gen.manifest.canonical")
local expressions = require("tests.patterns.expressions")
local fault = require("gen.fault")
local manifest = require("gen.manifest.reader")
local pattern = require("templates.attention.patterns.pattern")
local variants = require("gen.manifest.variants")

local function test_a_bad_pattern_is_refused_with_its_place_and_cause()
  for definition, cause in pairs({
    ['score = "s + "'] = "score of x, column 5: expected a value, but found the end",
    ['score = "(s + 1"'] = 'column 7: expected ")"',
    ['score = "s; exit(1)"'] = 'column 2: expected an operator, but found ";"',
    ['score = "s +\\n  nope"'] = 'line 2, column 3: unknown name "nope"',
    ['score = "erf(s)"'] = 'column 1: unknown function "erf"',
    ['score = "min(s)"'] = "min takes 2 arguments, not 1",
    ['score = "i + s % 2"'] = "column 5: this is a float, but must be an integer",
    ['score = "s--1"'] = 'found "--"',
    ['score = "010"'] = "cannot start with 0",
    ['score = "2147483648"'] = "does not fit in 32 bits",
    ['score = "0x10000000000000001"'] = "does not fit in 32 bits",
    ['score = "1e39"'] = "does not fit in a float",
    ['score = ("("):rep(33) .. "s" .. (")"):rep(33)'] = "column 34: this is nested more than 32 deep",
    ['score = ("s+"):rep(5000) .. "s"'] = "longer than 10000 characters",
    ["score = 1"] = "an expression in quotes",
    ['visible = "s > 0"'] = 'visible of x, column 1: unknown name "s"',
    ['visible = "0 < j < p"'] = "column 7: comparisons do not chain",
    ['visible = "j * 0.5"'] = "must be a condition",
    ['visible = "t[i]"'] = 'unknown tensor "t"',
    ['tensors = { t = "i32" }, visible = "t"'] = "needs indices",
    ['tensors = { t = "i32" }, visible = "t[i] == t[b, j]"'] = "column 9: t has 2 axes here, but 1",
    ['tensors = { t = "i32" }, visible = "t[i, i, i, i, i]"'] = "at most 4 axes",
    ['tensors = { t = "i32" }, visible = "j < i"'] = "declares t, but never reads it",
    ['tensors = { t = "i32" }, visible = "t[size(t, i)]"'] = "column 3: size takes a tensor and an axis",
    ['visible = "j < size(i, 0)"'] = 'column 10: unknown tensor "i"',
    ['tensors = { t = "f64" }, score = "t[i]"'] = 'unknown dtype "f64"',
    ['tensors = { ["t\\"; x"] = "i32" }, score = "s"'] = "need names as in C",
    ['tensors = { "t" }, score = "s"'] = "need names as in C",
    ['tensors = { t = "f32" }, scalars = { t = "f32" }, score = "s"'] = "the name t is taken",
    ['scalars = { p = "i32" }, score = "s"'] = "the name p is taken",
    ['tensors = { t = "f32" }, score = "t[i]", gradients = "t"'] = "gradients must be a list",
    ['tensors = { t = "f32" }, score = "t[i]", gradients = { "u" }'] = 'unknown tensor "u"',
    ['tensors = { t = "i32" }, score = "t[i]", gradients = { "t" }'] = "t is i32, so it has no gradient",
    ['mask = "j < i"'] = 'unknown key "mask"',
    [""] = "needs score, visible or both",
    ['score = "s" }, Y = { score = "s"'] = '"Y" is no name in patterns',
  }) do
    local problem = fault.catch(expressions.manifest, definition)
    assert(problem and problem.place == "m.lua:2" and problem.message:find(cause, 1, true), tostring(problem or cause))
  end
end

local function test_expressions_at_the_limits_give_code_of_linear_size()
  for _, score in ipairs({ ("s*"):rep(4999) .. "s", ("tanh(s*"):rep(32) .. "s" .. (")"):rep(32) }) do
    assert(#pattern.features(expressions.pattern({ score = score }))[1].definitions < 100 * #score + 2000)
  end
end

local function test_a_bias_has_no_derivative_to_compute()
  assert(not expressions.pattern({ score = "j < i ? s + 0.5 * j : s" }).derivative)
end

local function test_the_canonical_manifest_keeps_a_pattern()
  local function written(wanted)
    return canonical.manifest(wanted, variants.expand(wanted))
  end
  local learnt = 'tensors = { t = "f32" }, gradients = { "t" }, score = "t[h] * s", '
  local text = written(expressions.manifest(learnt .. 'scalars = { ["end"] = "i32" }, visible = [[j <\n\t end]]'))
  assert(text:find('gradients = { "t" }', 1, true), text)
  assert(text:find('visible = "j < end"', 1, true) and text:find('pattern = "x"', 1, true), text)
  assert(written(manifest.parse(text, "m.lua")) == text)
end

local function test_damaged_expressions_are_refused_or_compiled_and_no_name_reaches_c()
  local pieces, refused = { "", "(", ")", "[", "]", ",", "?", ":", "secret", "1e", "0x", ".", "/*", "%", "$a", '"' }, 0
  for _ = 1, 2000 do
    local text = ("secret[j] * hidden + (%s)"):format(
      math.random(2) == 1 and expressions.real() or expressions.integer()
    )
    for _ = 1, math.random(0, 2) do
      local at = math.random(#text)
      local piece = math.random(4) == 1 and string.char(math.random(0, 255)) or pieces[math.random(#pieces)]
      text = text:sub(1, at - 1) .. piece .. text:sub(at + math.random(0, 2))
    end
    local definition = { tensors = { secret = "f32" }, scalars = { hidden = "i32" }, score = text }
    local problem, read = fault.catch(expressions.pattern, definition)
    if problem then
      refused = refused + 1
      assert(not problem.message:find("%c") and (problem.message:find("column %d") or problem.message:find("never")))
    else
      local code = pattern.code({ score = read.score, derivative = read.derivative })
      assert(not (code:find("secret") or code:find("hidden") or code:find('[$"]')), text)
    end
  end
  assert(refused > 500 and refused < 1500, refused)
end

math.randomseed(1)
test_a_bad_pattern_is_refused_with_its_place_and_cause()
test_expressions_at_the_limits_give_code_of_linear_size()
test_a_bias_has_no_derivative_to_compute()
test_the_canonical_manifest_keeps_a_pattern()
test_damaged_expressions_are_refused_or_compiled_and_no_name_reaches_c()

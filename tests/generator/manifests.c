#include "workspace.h"

#include <string.h>

WORKSPACE_SUITE(manifests);

/* Puts the entry's fields on line 4. */
#define MANIFEST(arch, fields)                                                                                         \
  "return {\n arch = " arch ",\n kernels = {\n { op = 'attention_forward', " fields " },\n },\n}\n"
#define ENTRY(fields) MANIFEST("'sm_90a'", fields)
#define FIELDS "head_dim = 128, dtype = { 'bf16', 'f16' }"

typedef struct {
  const char *manifest, *start, *cause;
} refusal;

static void expect_refusals(const refusal *cases, size_t count) {
  run(0, GENERATE "64 -o kept && cp -a kept copy");
  for (const refusal *bad = cases; bad < cases + count; bad++) {
    write_file("m.lua", bad->manifest);
    const char *message = run_and_find(2, "moonkiln generate m.lua -o kept", bad->cause);
    cr_expect(strncmp(message, bad->start, strlen(bad->start)) == 0, "%s does not start with %s", message, bad->start);
    cr_expect(strchr(message, '\n') == message + strlen(message) - 1, "%s is not one line", message);
  }
  run(0, "diff -r kept copy");
}

Test(manifests, give_one_bundle_however_they_are_spelt) {
  static const char *const spellings[] = {
      "\xEF\xBB\xBF" ENTRY(FIELDS),
      "-- a comment with a { brace\r\n" MANIFEST("\r\n'sm_90a'", FIELDS) "\r\n",
      "-- old line ends\r" ENTRY(FIELDS),
      MANIFEST("\xC2\xA0'sm_90a'", FIELDS),
      MANIFEST("'90a'", FIELDS),
      MANIFEST("{ 'sm90', 'SM_90', '9.0a', 90, 9.0, 'compute_90a', }", FIELDS),
      ENTRY("head_dim = '128', dtype = { 'BF16', 'fp16' },"),
      ENTRY("head_dim = 256 / 2, dtype = { 'half', ' bfloat16 ' }"),
      ENTRY("head_dim = { 128, 128, '128' }; dtype = { 'torch.float16', 'f16', [[bf16]] }"),
      ENTRY(FIELDS ", family = 'WGMMA'"),
      MANIFEST("'sm_80'", FIELDS ", arch = 'sm_90a'"),
      "local kernels = {}\n"
      "for name, dim in pairs { f16 = 128, bf16 = 128 } do\n"
      "  table.insert(kernels, { op = 'attention-forward', dtype = name, ['head_dim'] = math.max(dim, 64) })\n"
      "end\n"
      "return { arch = 'sm_90a', prefix = '', embed = false, kernels = kernels }",
  };
  write_file("m.lua", ENTRY(FIELDS));
  run(0, "moonkiln generate m.lua -o expected");
  run(0, "iconv -t UTF-16 m.lua >wide.lua && moonkiln generate wide.lua -o wide && diff -r expected wide");
  for (size_t index = 0; index < COUNT(spellings); index++) {
    write_file("m.lua", spellings[index]);
    run(0, "rm -rf out && moonkiln generate m.lua -o out && diff -r expected out || { cat m.lua; false; }");
  }
}

Test(manifests, with_a_bad_value_are_refused_with_its_line_and_the_legal_values) {
  static const refusal cases[] = {
      {MANIFEST("'sm_75'", FIELDS), "m.lua:2:", "unknown arch \"sm_75\": the kernels need Ampere"},
      {MANIFEST("{ 'sm_80',\n'hopper' }", FIELDS), "m.lua:3:", "unknown arch \"hopper\""},
      {MANIFEST("'sm_80', family = 'wgmma'", FIELDS), "m.lua:4:", "has no family wgmma; legal values: mma"},
      {MANIFEST("'sm_80', archs = 1", FIELDS), "m.lua:2:", "unknown key \"archs\"; legal keys: arch,"},
      {ENTRY("dtype = 'f16',\nheaddim = 64"), "m.lua:5:", "\"headdim\"; legal keys: op, arch, family, "},
      {ENTRY("head_dim = 64, --[[\n]] dtype = 'bf61'"), "m.lua:5:", "dtype cannot be \"bf61\"; legal values: "},
      {ENTRY("head_dim = 64, dtype = 'f32'"), "m.lua:4:", "bf16"},
      {ENTRY("dtype = 'f16', head_dim = {\nmath.max(8, 64),\n100 }"), "m.lua:6:", "100; legal values: multiples of 8"},
      {ENTRY("dtype = 'f16', head_dim = 0"), "m.lua:4:", "cannot be 0"},
      {ENTRY("dtype = 'f16', head_dim = 64.5"), "m.lua:4:", "cannot be 64.5"},
      {ENTRY("dtype = 'f16', head_dim = 0 / 0"), "m.lua:4:", "nan"},
      {ENTRY("dtype = 'f16', head_dim = 1 << 40"), "m.lua:4:", "cannot be 1099511627776"},
      {ENTRY("dtype = 'f16', head_dim = { { 64 } }"), "m.lua:4:", "cannot be a table"},
      {ENTRY("dtype = 'f16'"), "m.lua:4:", "needs head_dim"},
      {"return { arch = 90, kernels = {\n{ op = 'attention' } } }", "m.lua:2:", "attention_forward"},
      {"return { arch = 90, kernels = {\n'attention_forward' } }", "m.lua:2:", "an entry needs an op"},
      {"return { arch = 90,\nkernels = {} }", "m.lua:2:", "one or more entries"},
  };
  expect_refusals(cases, COUNT(cases));
}

Test(manifests, that_lua_would_silently_misread_are_refused) {
  static const refusal cases[] = {
      {ENTRY("dtype = 'f16', head_dim = 64, 128"), "m.lua:4:", "128 has no key"},
      {ENTRY(FIELDS ",\nhead_dim = 64"), "m.lua:5:", "head_dim is given twice"},
      {ENTRY("head_dim = 64, dtype = bf16"), "m.lua:4:", "unknown name 'bf16'; text needs quotes"},
      {ENTRY("dtype = 'f16', head_dim = { 64, nil, 128 }"), "m.lua:4:", "without keys or nil"},
      {ENTRY("dtype = 'f16', head_dim = {}"), "m.lua:4:", "one or more"},
      {"arch = 'sm_90a'", "m.lua:1:", "must return a table"},
      {"", "m.lua:1:", "must return a table"},
  };
  expect_refusals(cases, COUNT(cases));
}

Test(manifests, with_a_lua_error_are_refused_with_its_line) {
  static const refusal cases[] = {
      {ENTRY("head_dim = 64 dtype = 'f16'"), "m.lua:4:", "'}' expected"},
      {ENTRY("dtype = \u201Cf16\u201D"), "m.lua:4:", "curly quote"},
      {ENTRY("head_dim = {} + 1"), "m.lua:4:", "arithmetic"},
      {ENTRY("head_dim = function() end"), "m.lua:4:", "a function cannot be a value"},
      {ENTRY("head_dim = tonumber"), "m.lua:4:", "a function cannot be a value"},
      {"\nerror({})", "m.lua:2:", "a table"},
      {"\nerror('two\\nlines', 0)", "m.lua:2:", "two lines"},
      {"local function f() return 1 + f() end return f()", "m.lua:1:", "stack overflow"},
      {"local t = {} t.kernels = t return t", "m.lua:", "holds itself"},
  };
  expect_refusals(cases, COUNT(cases));
}

Test(manifests, reach_neither_the_system_nor_the_emitted_text) {
  static const refusal cases[] = {
      {"io.open('made', 'w')", "m.lua:1:", "unknown name 'io'"},
      {"os.execute('touch made')", "m.lua:1:", "unknown name 'os'"},
      {"load('return 1')", "m.lua:1:", "unknown name 'load'"},
      {"require('lfs')", "m.lua:1:", "unknown name 'require'"},
      {"getmetatable('')", "m.lua:1:", "unknown name 'getmetatable'"},
      {"\x1BLua", "m.lua:1:", "use plain text"},
      {MANIFEST("90, prefix = 'a\\n#include <x>'", FIELDS), "m.lua:2:", "prefix cannot be"},
      {MANIFEST("90, prefix = '9lives'", FIELDS), "m.lua:2:", "prefix cannot be"},
      {MANIFEST("'sm_90a; touch made'", FIELDS), "m.lua:2:", "unknown arch"},
      {ENTRY("dtype = 'f16', head_dim = '64 */'"), "m.lua:4:", "head_dim cannot be"},
  };
  expect_refusals(cases, COUNT(cases));
  run(0, "test ! -e made");
}

Test(manifests, are_limited_in_size_memory_and_variants) {
  static const refusal cases[] = {
      {"return ('x'):rep(1 << 30)", "m.lua:", "limit of 256 MB"},
      {"local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(1 << 20) end", "m.lua:", "limit of 256 MB"},
      {"local t = {} for i = 1, 2001 do\nt[i] = { op = 'attention_forward', head_dim = 64, dtype = 'f16' } end\n"
       "return { arch = 90, kernels = t }",
       "m.lua:2:", "limit of 2000"},
  };
  expect_refusals(cases, COUNT(cases));
  run_and_find(2, "moonkiln list /dev/zero", "at most 1 MB");
}

Test(manifests, that_never_end_are_stopped) {
  write_file("loop.lua", "while true do pcall(function() while true do end end) end");
  write_file("match.lua", "return ('a'):rep(200):find(('.-'):rep(20) .. 'b')");
  run(0, "for name in loop match; do { moonkiln list $name.lua; echo status $?; } >$name.log 2>&1 & done; wait");
  run_and_find(0, "cat loop.log", "limit of 3 s; is there an endless loop?\nstatus 2");
  run_and_find(0, "cat match.log", "limit of 3 s; is there an endless loop?\nstatus 2");
}

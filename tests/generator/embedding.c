#include "workspace.h"

#include <stdlib.h>

WORKSPACE_SUITE(embedding);

Test(embedding, leaves_one_header_and_remembers_the_form) {
  fake_nvcc("");
  run(0, GENERATE "64 -o out && mkdir scratch && TMPDIR=scratch " GENERATE "64 --embed -o out && rmdir scratch");
  cr_expect_str_eq(run(0, "LC_ALL=C ls -A out"), "manifest.lua\nmoonkiln.h\nmoonkiln.json\n");
  run(0, "moonkiln generate out/manifest.lua -o again && diff -r out again");
}

Test(embedding, is_checked_without_nvcc) {
  fake_nvcc("");
  run(0, GENERATE "64 --embed -o out && rm 'fake nvcc' && moonkiln check out");
  run_and_find(1, "sed -i 's/= 64/= 80/' out/manifest.lua && moonkiln check out", "moonkiln.h: stale");
}

Test(embedding, fails_on_errors_spills_and_serialised_wgmma) {
  static const char *const cases[][2] = {
      {"echo 'no such compiler'; exit 1", "no such compiler"},
      {"echo 'ptxas warning : Registers are spilled to local memory, 8 bytes spill stores'", "8 bytes spill"},
      {"echo 'ptxas info : (C7510) Potential Performance Loss'", "C7510"},
  };
  run(0, GENERATE "64 -o out && cp -a out before");
  for (size_t index = 0; index < COUNT(cases); index++) {
    fake_nvcc(cases[index][0]);
    run_and_find(2, GENERATE "64,80,96 --embed -o out", cases[index][1]);
  }
  run_and_find(2, "NVCC=/absent/nvcc " GENERATE "64 --embed -o out", "cannot run /absent/nvcc");
  run_and_find(2, "NVCC= CUDA_HOME=/absent PATH=\"$ROOT/build\" " GENERATE "64 --embed -o out", "needs nvcc");
  run(0, "diff -r before out");
}

Test(embedding, compiles_only_what_the_cache_lacks) {
  fake_nvcc("echo 'ptxas info : Used 77 registers'");
  run_and_find(0, GENERATE "96 --embed -o out", "[2/2] ");
  cr_expect_str_eq(run(0, GENERATE "96 --embed -o again && diff -r out again"), "again: 2 kernels, embedded\n");
  run_and_find(0, GENERATE "96,256 --embed -o out", "[1/1] attention_forward_d256_");
  run_and_find(0, "NVCC_APPEND_FLAGS=-G " GENERATE "96 --embed -o out", "[2/2] ");
  run_and_find(0, "FAKE_VERSION=2 " GENERATE "96 --embed -o out", "[2/2] ");
  run_and_find(0, "truncate -s -1 .cache/*/* && " GENERATE "96 --embed -o out && diff -r out again", "[2/2] ");
  run_and_find(0, "MOONKILN_CACHE=/dev/null/cache " GENERATE "96 --embed -o out", "[2/2] ");
}

Test(embedding, lists_registers_and_sizes_from_the_cache_or_the_record) {
  fake_nvcc("echo 'ptxas info : Used 77 registers'");
  run(0, GENERATE "128 -o out && moonkiln list out | grep -E 'KB +- +- '");
  run(0, GENERATE "128 --embed -o out && moonkiln list out/manifest.lua | grep -E 'KB +77 +1 KB'");
  run(0, "rm -r .cache 'fake nvcc' && moonkiln list out | grep -E 'KB +77 +1 KB'");
}

Test(embedding, with_nvcc_gives_the_same_header_each_time_and_plain_c_builds_it) {
  if (system("command -v nvcc >/dev/null") != 0) cr_skip_test("no nvcc");
  run(0, GENERATE "64 --embed -o a & MOONKILN_CACHE=other TMPDIR=\"$WORKSPACE\" " GENERATE
                  "64 --embed -o b && wait $! && diff -r a b");
  write_file("app.c", "#define MOONKILN_IMPLEMENTATION\n#include \"a/moonkiln.h\"\n"
                      "int main(void) { return mk_kernel_count() > 0 ? 0 : 1; }\n");
  run(0, "cc -std=c99 -Wall -Wextra -pedantic -Werror app.c -ldl -lm && ./a.out");
}

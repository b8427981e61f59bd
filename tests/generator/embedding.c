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

Test(embedding, warns_of_spills_and_serialised_wgmma_even_from_the_cache) {
  static const char *const cases[][2] = {
      {"echo 'ptxas warning : Registers are spilled to local memory, 8 bytes spill stores'", "slow: ptxas warning"},
      {"echo 'ptxas info : (C7510) Potential Performance Loss'", "slow: ptxas info : (C7510)"},
  };
  for (size_t index = 0; index < COUNT(cases); index++) {
    fake_nvcc(cases[index][0]);
    run_and_find(0, "rm -rf .cache && " GENERATE "64 --embed -o out", cases[index][1]);
    run_and_find(0, GENERATE "64 --embed -o again && moonkiln check again", cases[index][1]);
  }
}

Test(embedding, records_the_toolkit_and_blames_one_that_is_too_old) {
  setenv("FAKE_VERSION", "Cuda compilation tools, release 12.6, V12.6.85", 1);
  fake_nvcc("");
  run(0, GENERATE "64 --embed -o out && grep '\"toolkit\":12060' out/moonkiln.json");
  fake_nvcc("exit 1");
  run_and_find(2, "moonkiln generate --op thd --arch sm_110 --embed -o out",
               "needs nvcc 13.0 or later, and this is 12.6");
}

Test(embedding, ends_the_compilers_and_leaves_nothing_when_it_is_stopped) {
  fake_nvcc("sleep 100 & echo $! >>\"$WORKSPACE/sleepers\"; kill -$SIGNAL $PPID; wait");
  run(0, "mkdir scratch");
  run(128 + 15, "SIGNAL=TERM TMPDIR=scratch " GENERATE "64,128 --embed -o out; exit $?");
  run(128 + 1, "SIGNAL=HUP TMPDIR=scratch env --default-signal " GENERATE "64,128 --embed -o out; exit $?");
  run(0, "rmdir scratch && test ! -e out && test -s sleepers");
  run(0, "timeout 20 sh -c 'while grep -s ^State:.[RS] $(sed s,.*,/proc/\\&/status, sleepers) | grep .; do sleep 0.1; "
         "done'");
}

Test(embedding, fails_on_errors_and_changes_nothing) {
  run(0, GENERATE "64 -o out && cp -a out before");
  fake_nvcc("echo 'no such compiler'; exit 1");
  run_and_find(2, GENERATE "64,80,96 --embed -o out", "no such compiler");
  run_and_find(2, "NVCC=/absent/nvcc " GENERATE "64 --embed -o out", "cannot run /absent/nvcc");
  run_and_find(2, "NVCC= CUDA_HOME=/absent PATH=\"$ROOT/build\" " GENERATE "64 --embed -o out", "needs nvcc");
  run(0, "diff -r before out");
}

Test(embedding, compiles_only_what_the_cache_lacks) {
  fake_nvcc("echo 'ptxas info : Used 77 registers'");
  run_and_find(0, GENERATE "160 --split false --embed -o out", "[2/2] ");
  cr_expect_str_eq(run(0, GENERATE "160 --split false --embed -o again && diff -r out again"),
                   "again: 2 kernels, embedded\n");
  run_and_find(0, GENERATE "160,256 --split false --embed -o out", "[1/1] attention_forward_d256_");
  run_and_find(0, "NVCC_APPEND_FLAGS=-G " GENERATE "160 --split false --embed -o out", "[2/2] ");
  run_and_find(0, "FAKE_VERSION=2 " GENERATE "160 --split false --embed -o out", "[2/2] ");
  run_and_find(0, "truncate -s -1 .cache/*/* && " GENERATE "160 --split false --embed -o out && diff -r out again",
               "[2/2] ");
  run_and_find(0, "MOONKILN_CACHE=/dev/null/cache " GENERATE "160 --split false --embed -o out", "[2/2] ");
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

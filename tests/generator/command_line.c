#include "workspace.h"

WORKSPACE_SUITE(command_line);

Test(command_line, describes_itself) {
  run_and_find(0, "moonkiln --version", "moonkiln 0.");
  run_and_find(0, "moonkiln --help", "generate");
  run_and_find(0, "moonkiln generate --help", "--head-dim");
  run_and_find(0, "moonkiln list", "attention_forward");
  run_and_find(0, "moonkiln list", "multiples of 8");
}

Test(command_line, lists_tiles_and_shared_memory) {
  run(0,
      "moonkiln list \"$ROOT/templates/default.lua\" | grep -E 'sm_90a +wgmma .* [0-9]+ KB .*head_dim=128.*tile_m='");
}

Test(command_line, keeps_the_default_bundle_small) {
  run(0, "moonkiln generate \"$ROOT/templates/default.lua\" -o out");
  run(0, "test $(moonkiln list out/manifest.lua | tail -n +2 | wc -l) -le 120");
  run(0, "test $(du -sb out | cut -f1) -le 5000000");
}

Test(command_line, takes_lists_by_comma_or_by_repeating_a_flag) {
  write_file("m.lua", "return { arch = 'sm_90a', prefix = 'llm_', kernels = {"
                      "{ op = 'attention_forward', dtype = 'bf16', head_dim = { 64, 128 } } } }");
  run(0, "moonkiln generate m.lua -o a");
  run(0, GENERATE "128,64 --prefix llm -o b && diff -r a b");
  run(0, GENERATE "64 --head-dim=128 --prefix llm_ -o c && diff -r a c");
  run(0, "grep -q llm_mk_create a/moonkiln.h");
}

Test(command_line, refuses_misuse_with_status_2) {
  static const char *const cases[][2] = {
      {"moonkiln", "--help"},
      {"moonkiln genrate", "generate"},
      {"moonkiln generate -o out", "give a manifest"},
      {"moonkiln generate absent.lua -o out", "absent.lua: error: cannot read"},
      {"moonkiln generate . -o out", "Is a directory"},
      {"moonkiln generate m.lua --arch sm_80 -o out", "not both"},
      {"moonkiln generate --arch sm_80 -o out", "--op is missing"},
      {"moonkiln generate --op attention_forward --head-dim 64 --dtype f16 -o out", "arch is missing"},
      {"moonkiln check .", "not a bundle"},
      {GENERATE "64", "'-o'"},
      {GENERATE "64 -o ''", "empty"},
      {GENERATE "'' -o out", "--head-dim: error:"},
      {GENERATE "100 -o out", "--head-dim: error: head_dim cannot be \"100\"; legal values: multiples of 8"},
      {GENERATE "64 --head-dims 64 -o out", "--head-dim"},
      {GENERATE "64 --prefix 'a;b' -o out", "--prefix: error:"},
  };
  for (size_t index = 0; index < COUNT(cases); index++) run_and_find(2, cases[index][0], cases[index][1]);
  run(0, "test ! -e out");
}

Test(command_line, runs_from_anywhere_and_loads_no_outside_script) {
  run(0, GENERATE "64 -o a");
  run(0, "mkdir -p gen/commands && echo 'error()' | tee argparse.lua >gen/commands/cli.lua && cp "
         "\"$ROOT/build/moonkiln\" .");
  run(0, "env -i LUA_PATH='./?.lua' ./" GENERATE "64 -o 'b c/$d;' && diff -r a 'b c/$d;'");
  run(1, "grep -rF -e \"$ROOT\" -e \"$WORKSPACE\" a");
}

Test(command_line, takes_every_name_that_nvcc_has_for_a_gpu_or_says_why_not) {
  run_and_find(0, "moonkiln list --op thd --arch sm_110", "_mma_sm110");
  run_and_find(0, "moonkiln list --op thd --arch sm_100f", "_mma_sm100a");
  run_and_find(0, "moonkiln list --op thd --arch 12.0f", "_mma_sm120");
  run_and_find(2, "moonkiln list --op thd --arch sm_88", "portable runs on it");
  run_and_find(2, "moonkiln list --op thd --arch sm_90f", "unknown arch");
}

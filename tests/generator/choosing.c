/* `explain`, and tuning files. tests/examples/test_tuning makes one by running kernels. */
#include "workspace.h"

#include <stdio.h>
#include <string.h>

WORKSPACE_SUITE(choosing);

#define EXPLAIN "moonkiln explain out --op attention_forward --shape "
#define SHAPE "batch=2,seq=1024,heads=8,head_dim=128"

Test(choosing, explain_says_why_each_kernel_lost) {
  run(0, "moonkiln generate --op attention_forward --head-dim 64,128,256 --dtype bf16 --tile-m 128 --arch sm_80,sm_90a "
         "-o out");
  run(0, EXPLAIN SHAPE " --arch sm_90a >text");
  run(0, "head -n 1 text | grep '^attention_forward_d128_bf16_.*_wgmma_sm90a has the lowest'");
  run(0, "grep '_d256_.*wgmma.* fits, at an estimated' text && grep '_d64_.*does not fit.* head_dim=64' text");
  run(0, EXPLAIN SHAPE " --arch sm_86 >text && head -n 1 text | grep '_d128_.*_mma_sm80 has'");
  run(0, "grep '_d128_.*wgmma.*sm_86 lacks its instructions' text");
  run(0, EXPLAIN SHAPE " --arch sm_90a -DMOONKILN_NO_SM_90A | grep '^attention_forward_d128_.*_mma_sm80 has'");
  run_and_find(1, EXPLAIN SHAPE ",dtype=f16 --arch 90 -D MOONKILN_NO_SM_80", "unless a MOONKILN_NO_ macro left it out");
  run_and_find(1, EXPLAIN SHAPE ",kv_heads=3 --arch 90", "invalid: ");
  run(0, GENERATE "128 --family mma --tile-m 128 --tile-n 192 -o out");
  run_and_find(1, EXPLAIN SHAPE " --arch sm_86", "bytes of shared memory; sm_86 has 101376");
}

Test(choosing, explain_serves_decode_with_a_prefix) {
  run(0, "moonkiln generate --op attention_decode --head-dim 128,576 --arch portable --prefix p -o out");
  run_and_find(0,
               "moonkiln explain out --op attention_decode --arch 90 --shape keys=999,heads=8,head_dim=96,page_size=16",
               "attention_decode_d128_bf16_mma_portable has");
  run_and_find(0, "moonkiln explain out --op attention_decode --arch 90 --shape keys=9,heads=8,kv_heads=1,head_dim=576",
               "attention_decode_d576_bf16_mma_portable has");
}

Test(choosing, bad_shapes_are_refused) {
  run_and_find(2, EXPLAIN "seq=4,head_dim=64 --arch 90", "--shape: error: a shape of attention_forward needs heads");
  run_and_find(2, EXPLAIN SHAPE ",casual --arch 90", "unknown key \"casual\"; legal values: batch,");
  run_and_find(2, EXPLAIN SHAPE ",seq=2 --arch 90", "seq is given twice");
  run_and_find(2, EXPLAIN SHAPE ",keys=0 --arch 90", "keys cannot be \"0\"");
  run_and_find(2, EXPLAIN SHAPE " --arch portable", "name one GPU");
  run_and_find(2, EXPLAIN SHAPE " --arch 90", "out: error: is not a bundle");
  run(0, GENERATE "64 -o out");
  run_and_find(2, "moonkiln tune out/manifest.lua --op attention_forward --arch 90 --shape " SHAPE,
               "add to the manifest");
  run_and_find(
      2, "moonkiln tune out/manifest.lua --op attention_forward --arch 90 --shape seq=9,heads=1,head_dim=64 --work out",
      "out: error: holds other files");
  run_and_find(2, "moonkiln tune -o out/moonkiln.json", "results must be a list");
}

typedef struct tuned_case {
  const char *op, *entry, *shape, *tile, *near, *far;
} tuned_case;

/* Writes tuning.json, in which the kernel with this tile won. */
static void pretend_tuned(const tuned_case *c) {
  char command[1024];
  snprintf(command, sizeof command,
           "main() { moonkiln list --op %s %s --arch 90 \"$@\" | sed -n '2s/ .*//p'; }; main %s >winner;"
           "printf '{\"format\": 1, \"results\": [{\"op\": \"%s\", \"arch\": \"sm_90a\", \"shape\": \"%s\","
           "\"kernel\": \"%%s\", \"untuned\": \"%%s\"}]}' $(cat winner) $(main) >tuning.json &&"
           "moonkiln generate --op %s %s --arch 90 --tuning tuning.json -o out",
           c->op, c->entry, c->tile, c->op, c->shape, c->op, c->entry);
  cr_assert_not(strstr(run(0, command), "not used"));
}

static const tuned_case CASES[] = {
    {"attention_forward", "--head-dim 128 --dtype bf16", SHAPE ",causal,window=99", "--tile-m 192 --tile-n 64",
     "batch=1,seq=1100,heads=16,head_dim=128,causal,window=90", SHAPE ",causal"},
    {"attention_forward", "--head-dim 128 --dtype bf16 --paged true --split false", SHAPE ",packed,page_size=48",
     "--tile-n 96", SHAPE ",packed,page_size=48", SHAPE ",packed,page_size=16"},
    {"attention_backward", "--head-dim 64 --dtype bf16", "seq=512,heads=4,head_dim=64,packed", "--tile-m 64",
     "seq=512,heads=5,head_dim=64,packed", "seq=1024,heads=4,head_dim=64,packed"},
    {"grouped_gemm", "--dtype bf16", "groups=8,rows=16,n=256,k=512", "--tile-m 64", "groups=8,rows=20,n=256,k=512",
     "groups=8,rows=16,n=512,k=512"},
};

Test(choosing, a_winner_serves_its_shape_and_near_ones_only) {
  char command[512];
  for (const tuned_case *c = CASES; c < CASES + COUNT(CASES); c++) {
    pretend_tuned(c);
    snprintf(command, sizeof command, "moonkiln explain out --op %s --arch 90 --shape %s | grep \"^$(cat winner) won\"",
             c->op, c->near);
    run(0, command);
    snprintf(command, sizeof command,
             "moonkiln explain out --op %s --arch 90 --shape %s | grep \"$(cat winner) *serves only\"", c->op, c->far);
    run(0, command);
  }
}

Test(choosing, a_winner_does_not_replace_a_kernel_that_was_added_since) {
  const tuned_case slower_family = {"attention_forward", "--head-dim 128 --dtype bf16 --family mma", SHAPE,
                                    "--tile-n 32"};
  pretend_tuned(&slower_family);
  run(0, EXPLAIN SHAPE " --arch 90 | grep \"^$(cat winner) won\"");
  run(0, GENERATE "128 --family mma,wgmma --tuning tuning.json -o out");
  run(0, EXPLAIN SHAPE " --arch 90 | grep '_wgmma_sm90a has the lowest'");
}

Test(choosing, a_tuned_bundle_carries_its_tuning_file) {
  pretend_tuned(&CASES[0]);
  run(0, "rm tuning.json && moonkiln generate out/manifest.lua -o again && diff -r out again && moonkiln check out");
  run(0, "moonkiln generate out/manifest.lua -o out && diff -r out again");
  run_and_find(1, "sed -i s/1024/2048/ out/tuning.json && moonkiln check out", "moonkiln.h: stale");
  run(0, "moonkiln generate out/manifest.lua -o out && moonkiln check out && grep -q 2048 out/tuning.json");
}

Test(choosing, tuning_files_that_do_not_apply_say_so) {
  pretend_tuned(&CASES[0]);
  run_and_find(0, GENERATE "64 --tuning tuning.json -o out", "result 1 is not used: it was measured against");
  run_and_find(0, "sed -i s/192x64/192x65/ tuning.json && " GENERATE "128 --tuning tuning.json -o out", "tune again");
  run_and_find(2, "sed -i s/kernel/k/ tuning.json && " GENERATE "128 --tuning tuning.json -o out",
               "result 1 has no kernel");
  run_and_find(2, "sed -i 's/: 1,/: 2,/' tuning.json && " GENERATE "128 --tuning tuning.json -o out", "has format 2");
  run_and_find(2, GENERATE "128 --tuning absent.json -o out", "absent.json: error: cannot read");
}

Test(choosing, tcgen05_is_announced_and_preferred_on_its_own_gpu_alone) {
  run(0, "moonkiln generate --op attention_forward --head-dim 128,256 --dtype bf16 --arch sm_100a -o out 2>text");
  run(1, "grep -r family=tcgen05 out/kernels || grep hardware text");
  run(0, "moonkiln generate --op attention_forward --head-dim 128 --dtype bf16 --arch sm_100a --family mma,tcgen05 "
         "-o out 2>text && grep 'tcgen05 kernels have not run on hardware' text && moonkiln check out");
  run(0, EXPLAIN SHAPE " --arch sm_100a | head -n 1 | grep '_tcgen05_sm100a has'");
  run(0, EXPLAIN SHAPE " --arch sm_103a | head -n 1 | grep '_mma_sm100a has'");
  run(0, EXPLAIN SHAPE " --arch sm_90a | head -n 1 | grep '_mma_sm100a has'");
}

Test(choosing, what_tcgen05_does_not_cover_gets_mma) {
  run_and_find(
      0, "moonkiln generate --op attention_backward --head-dim 256 --dtype bf16 --arch 100 --family tcgen05 -o out",
      "_mma_sm100a stands in for a tcgen05 kernel");
  run_and_find(0, "moonkiln generate --op thd --arch 100 --family tcgen05 -o out && moonkiln check out", "stands in");
  run_and_find(2, GENERATE "128 --family tcgen05 -o out", "on sm_90a has no family tcgen05");
}

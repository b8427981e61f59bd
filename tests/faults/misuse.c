// Every rule that the emulator enforces is broken once, and kept once by the same kernel.
#include <criterion/criterion.h>
#include <cuda_runtime.h>
#include <stdlib.h>
#include <string.h>

#include "faults/child.h"
#include "faults/misuse.h"

static const char *blackwell = "sm_100a";

static bool run(int index, bool wrong) {
  const misuse_launch kind = misuse_at(index)->launch;
  if (kind == ON_BLACKWELL) setenv("MOONKILN_EMULATE", blackwell, 1);
  const unsigned blocks = kind == IN_A_PAIR ? 2 : 1;
  CUlaunchAttribute attributes[] = {
      {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {blocks, 1, 1}},
      {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
       .value.programmaticStreamSerializationAllowed = kind == OVERLAPPING},
  };
  const CUlaunchConfig config = {blocks, 1, 1, MISUSE_THREADS, 1, 1, MISUSE_SHARED_BYTES, NULL, attributes, 2};
  misuse_params params = {.index = index, .wrong = wrong};
  void *kernel;
  return !cudaMalloc((void **)&params.words, sizeof(uint32_t[MISUSE_WORDS])) &&
         !cudaMemset(params.words, 0, sizeof(uint32_t[MISUSE_WORDS])) && !misuse_kernel_find(&kernel) &&
         !cuLaunchKernelEx(&config, kernel, (void *[]){&params}, NULL) && !cudaDeviceSynchronize();
}

static bool run_right(int index) { return run(index, false); }
static bool run_wrong(int index) { return run(index, true); }

TestSuite(misuse, .init = use_hopper_with_no_seed);

Test(misuse, is_named) {
  cr_assert(misuse_at(0));
  for (int i = 0; misuse_at(i); i++) expect_outcome(misuse_at(i)->name, run_wrong, i, misuse_at(i)->complaint);
}

Test(misuse, is_never_imagined_in_any_order) {
  const char *seeds[] = {"0", "1", "2", "3"};
  for (size_t seed = 0; seed < sizeof seeds / sizeof *seeds; seed++) {
    setenv("MOONKILN_EMULATE_SEED", seeds[seed], 1);
    for (int i = 0; misuse_at(i); i++) expect_outcome(misuse_at(i)->name, run_right, i, NULL);
  }
}

static int index_of(const char *name) {
  int i = 0;
  while (strcmp(misuse_at(i)->name, name) != 0) i++;
  return i;
}

Test(misuse, includes_instructions_of_another_arch) {
  setenv("MOONKILN_EMULATE", "sm_89", 1);
  expect_outcome("cp.async", run_right, index_of("copy_in_the_wrong_group"), NULL);
  expect_outcome("bulk store", run_right, index_of("exit_during_store"), "sm_89 lacks this instruction");
  setenv("MOONKILN_EMULATE", "sm_120", 1);
  expect_outcome("bulk store", run_right, index_of("exit_during_store"), NULL);
  expect_outcome("wgmma", run_right, index_of("wgmma_not_awaited"), "sm_120 lacks this instruction");
  blackwell = "sm_120";
  expect_outcome("tcgen05", run_right, index_of("columns_leak"), "sm_120 lacks this instruction");
}

Test(misuse, includes_bad_settings) {
  setenv("MOONKILN_EMULATE_SMS", "0", 1);
  expect_outcome("no SMs", run_right, 0, "MOONKILN_EMULATE_SMS=0: expected a number from 1");
  setenv("MOONKILN_EMULATE", "sm_75", 1);
  expect_outcome("Turing", run_right, 0, "MOONKILN_EMULATE=sm_75: expected sm_80 or later");
}

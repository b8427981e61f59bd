// The host time that validating, planning and launching add to the driver's own launch of the same kernel.
// This is an implementation of the default bundle, with its kernels from libmoonkiln.so, so that it can put a stopwatch
// around the driver's launch. What is left of a call's time is Moonkiln's, the making of tensor maps included.
#define MOONKILN_IMPLEMENTATION
#define MOONKILN_STATIC
#ifndef MOONKILN_SEPARATE_KERNELS
#define MOONKILN_SEPARATE_KERNELS
#endif
#include "moonkiln.h"

#include <time.h>

#include "../../examples/device_memory.h"

// A round is short enough that the driver's queue never fills.
enum { ROUNDS = 101, CALLS = 100, BATCH = 2, TOKENS = 256, HEADS = 4, HEAD_DIM = 128, WORKSPACE_BYTES = 1 << 20 };

static int (*driver_launch)(const mki_cu_launch *, void *, void **, void **);
static double driver_microseconds;
static int launches;

static double now_microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static int timed_launch(const mki_cu_launch *launch, void *kernel, void **params, void **extra) {
  double start = now_microseconds();
  int result = driver_launch(launch, kernel, params, extra);
  driver_microseconds += now_microseconds() - start;
  launches++;
  return result;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
  qsort(values, ROUNDS, sizeof *values, by_value);
  return values[ROUNDS / 2];
}

static void measure(const char *name, mk_context *context, const mk_attention_desc *desc, void *workspace) {
  double planning[ROUNDS], driver[ROUNDS], added[ROUNDS];
  mk_plan plan = mk_plan_init();
  for (int round = 0; round < ROUNDS; round++) {
    double start = now_microseconds();
    for (int call = 0; call < CALLS; call++) must(mk_attention_forward_plan(mk_device_of(context), desc, &plan));
    planning[round] = (now_microseconds() - start) / CALLS;

    driver_microseconds = launches = 0;
    start = now_microseconds();
    for (int call = 0; call < CALLS; call++)
      must(mk_attention_forward(context, desc, workspace, WORKSPACE_BYTES, NULL));
    added[round] = (now_microseconds() - start - driver_microseconds) / CALLS;
    driver[round] = driver_microseconds / CALLS;
    DRIVER_CALL(cuStreamSynchronize, (void *), NULL);
  }
  printf("%-8s %8d %9.2f %9.2f %9.2f  %s\n", name, launches / CALLS, median(driver), median(added), median(planning),
         plan.kernel);
}

int main(void) {
  static uint16_t values[BATCH * TOKENS * HEADS * HEAD_DIM];
  const int32_t starts[BATCH + 1] = {0, TOKENS, 2 * TOKENS};
  mk_context *context = NULL;
  must(mk_create(&context, 0));
  device_open();
  driver_launch = context->driver.LaunchKernelEx;
  context->driver.LaunchKernelEx = timed_launch;

  bf16_fill_random(values, sizeof values / sizeof *values, 1);
  void *input = device_new(values, sizeof values), *output = device_new(NULL, sizeof values);
  void *workspace = device_new(NULL, WORKSPACE_BYTES);
  printf("Host microseconds for one call, among %d kernels; the median of %d rounds of %d calls\n", mk_kernel_count(),
         ROUNDS, CALLS);
  printf("%-8s %8s %9s %9s %9s\n", "", "launches", "driver", "added", "plan only");

  mk_attention_desc desc = mk_attention_desc_init();
  desc.q = desc.k = desc.v = mk_tensor4(input, MK_BF16, BATCH, TOKENS, HEADS, HEAD_DIM);
  desc.out = mk_tensor4(output, MK_BF16, BATCH, TOKENS, HEADS, HEAD_DIM);
  measure("dense", context, &desc, workspace);

  desc.q = desc.k = desc.v = mk_tensor3(input, MK_BF16, BATCH * TOKENS, HEADS, HEAD_DIM);
  desc.out = mk_tensor3(output, MK_BF16, BATCH * TOKENS, HEADS, HEAD_DIM);
  desc.cu_seqlens_q = desc.cu_seqlens_k = mk_tensor1(device_new(starts, sizeof starts), MK_I32, BATCH + 1);
  desc.causal = true;
  measure("packed", context, &desc, workspace);
  mk_destroy(context);
  return EXIT_SUCCESS;
}

// Running a test once for each kernel of the suite's bundle.
//
//   MOONKILN_TEST_KERNEL=TEXT   only the kernels whose name contains TEXT
//   MOONKILN_TEST_CASE=TEXT     only the cases whose label contains TEXT
//   MOONKILN_TEST_TRACE=1       print each case as it starts
//   MOONKILN_TEST_SEED=TEXT     other random cases and data
//   MOONKILN_TEST_DEPTH=quick   the short sweep for every kernel, in few processes; `full`: the full one
//   MOONKILN_TEST_TIMEOUT=N     seconds for one case
#pragma once

#include <criterion/criterion.h>
#include <criterion/parameterized.h>

#include "moonkiln.h"
#include "support/case.h"

typedef struct {
  const mk_kernel_info *info;
  mk_context *context;
  bool emulated;
  // Wants the full sweep: on a GPU every kernel does; emulated, one of those that differ only in dtype.
  bool thorough;
} test_kernel;

// A number among the kernel's traits, or `otherwise`.
int kernel_trait(const mk_kernel_info *info, const char *name, int otherwise);
mk_dtype kernel_dtype(const mk_kernel_info *info, const char *name, mk_dtype otherwise);
static inline int tile_m(const test_kernel *kernel) { return kernel_trait(kernel->info, "tile_m", 0); }
static inline int tile_n(const test_kernel *kernel) {
  return kernel_trait(kernel->info, "tile_n", 0) * kernel_trait(kernel->info, "cluster", 1);
}
bool tests_are_quick(void);

// The sizes at which a sweep tries a tile's edges.
enum { EDGE_SIZES = 5 };
static inline int size_around(int tile, int which) {
  const int sizes[EDGE_SIZES] = {tile, 1, tile - 1, tile + 1, 3 * tile - 5};
  return sizes[which];
}

// Opens the device, or skips the test. The context lasts as long as the process.
mk_context *test_context(void);

// For a test of which kernel is chosen: skips it in a build that was narrowed with --only.
#ifdef SOME_KERNELS_ONLY
#define require_all_kernels() cr_skip_test("needs kernels that --only left out")
#else
#define require_all_kernels() ((void)0)
#endif

#define EXPECT_OK(call) expect_ok(call, #call)
bool expect_ok(mk_status status, const char *call);

// The kernels that share a process: one each when emulated, several on a GPU, where a process is slow to start.
typedef struct {
  int count;
  int indices[128];
} kernel_shard;

struct criterion_test_params kernel_shards(const char *role);
void kernel_shard_run(const kernel_shard *shard, void (*body)(const test_kernel *kernel));

// Defines a test whose body runs for every kernel with this role, as `kernel`.
#define KERNEL_TEST(suite, name, role)                                                                                 \
  static void suite##_##name##_body(const test_kernel *kernel);                                                        \
  ParameterizedTestParameters(suite, name) { return kernel_shards(role); }                                             \
  ParameterizedTest(kernel_shard *shard, suite, name) { kernel_shard_run(shard, suite##_##name##_body); }              \
  static void suite##_##name##_body(const test_kernel *kernel)

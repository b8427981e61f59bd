#include "support/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/dtype.h"
#include "support/gpu.h"
#include "support/random.h"

enum { GPU_SHARDS_PER_ARCH = 3, TRAIT_BYTES = 64 };

// Reads the next "name=value" and moves past it.
static bool next_trait(const char **traits, char name[TRAIT_BYTES], char value[TRAIT_BYTES]) {
  int used = 0;
  if (sscanf(*traits, " %63[^=]=%63s%n", name, value, &used) != 2) return false;
  *traits += used;
  return true;
}

static bool find_trait(const mk_kernel_info *info, const char *wanted, char value[TRAIT_BYTES]) {
  char name[TRAIT_BYTES];
  for (const char *traits = info->traits; next_trait(&traits, name, value);)
    if (strcmp(name, wanted) == 0) return true;
  return false;
}

int kernel_trait(const mk_kernel_info *info, const char *name, int otherwise) {
  char value[TRAIT_BYTES];
  if (!find_trait(info, name, value)) return otherwise;
  return strcmp(value, "true") == 0 ? 1 : (int)strtol(value, NULL, 10);
}

mk_dtype kernel_dtype(const mk_kernel_info *info, const char *name, mk_dtype otherwise) {
  char value[TRAIT_BYTES];
  return find_trait(info, name, value) ? dtype_named(value) : otherwise;
}

static bool depth_is(const char *depth) {
  const char *given = getenv("MOONKILN_TEST_DEPTH");
  return given && strcmp(given, depth) == 0;
}

bool tests_are_quick(void) { return depth_is("quick"); }

bool expect_ok(mk_status status, const char *call) {
  case_expect(status == MK_OK, "%s: %s: %s", call, mk_status_name(status), mk_last_error());
  return status == MK_OK;
}

mk_context *test_context(void) {
  static mk_context *context;
  if (!context) {
    gpu_open();
    case_assert(mk_create(&context, 0) == MK_OK, "mk_create: %s", mk_last_error());
  }
  return context;
}

static bool same_target(const mk_kernel_info *a, const mk_kernel_info *b) {
  return a->family == b->family && strcmp(a->arch, b->arch) == 0;
}

static bool is_16_bit(const char *dtype) { return strcmp(dtype, "bf16") == 0 || strcmp(dtype, "f16") == 0; }

static bool same_tile_family(const mk_kernel_info *a, const mk_kernel_info *b) {
  char name[TRAIT_BYTES], ours[TRAIT_BYTES], theirs[TRAIT_BYTES];
  if (!same_target(a, b) || strcmp(a->role, b->role) != 0) return false;
  for (const char *traits = a->traits; next_trait(&traits, name, ours);)
    if (!find_trait(b, name, theirs) || !(strcmp(ours, theirs) == 0 || (is_16_bit(ours) && is_16_bit(theirs))))
      return false;
  return true;
}

static bool leads_tile_family(int index) {
  const mk_kernel_info *info = mk_kernel_at(index);
  for (int earlier = 0; earlier < index; earlier++)
    if (same_tile_family(info, mk_kernel_at(earlier)) && same_tile_family(mk_kernel_at(earlier), info)) return false;
  return true;
}

// The shard for a kernel: a new one while its target has fewer than `limit`, and then the smallest of those.
static int shard_for(const mk_kernel_info *info, const kernel_shard *shards, int count, int limit) {
  int smallest = count, found = 0;
  for (int i = 0; i < count; i++) {
    if (!same_target(info, mk_kernel_at(shards[i].indices[0])) || shards[i].count == COUNT_OF(shards[i].indices))
      continue;
    if (found++ == 0 || shards[i].count < shards[smallest].count) smallest = i;
  }
  return found < limit ? count : smallest;
}

static void free_shards(struct criterion_test_params *params) { cr_free(params->params); }

static bool family_is_wanted(mk_family family) {
  static const char *const names[] = {
      [MK_FAMILY_MMA] = ",mma,", [MK_FAMILY_WGMMA] = ",wgmma,", [MK_FAMILY_TCGEN05] = ",tcgen05,"};
  const char *wanted = getenv("MOONKILN_TEST_FAMILY");
  if (!wanted) return true;
  char list[64];
  snprintf(list, sizeof list, ",%s,", wanted);
  return strstr(list, names[family]);
}

struct criterion_test_params kernel_shards(const char *role) {
  const char *wanted = getenv("MOONKILN_TEST_KERNEL");
  int limit = getenv("MOONKILN_EMULATE") ? mk_kernel_count() : tests_are_quick() ? 1 : GPU_SHARDS_PER_ARCH;
  kernel_shard *shards = cr_calloc(mk_kernel_count() + 1, sizeof *shards);
  int count = 0;
  for (int index = 0; index < mk_kernel_count(); index++) {
    const mk_kernel_info *info = mk_kernel_at(index);
    if (strcmp(info->role, role) != 0 || (wanted && !strstr(info->name, wanted))) continue;
    if (!family_is_wanted(info->family)) continue;
    kernel_shard *shard = &shards[shard_for(info, shards, count, limit)];
    count += shard->count == 0;
    shard->indices[shard->count++] = index;
  }
  // With no kernel, one empty shard remains to report the skip.
  return cr_make_param_array(kernel_shard, shards, count ? count : 1, free_shards);
}

static bool device_runs(const mk_device *device, const mk_kernel_info *info) {
  return info->shared_bytes <= device->shared_bytes_per_block &&
         (info->family != MK_FAMILY_WGMMA || device->compute_capability == 90) &&
         (info->family != MK_FAMILY_TCGEN05 || device->compute_capability == 100);
}

void kernel_shard_run(const kernel_shard *shard, void (*body)(const test_kernel *kernel)) {
  if (shard->count == 0) cr_skip_test("no such kernel in this build");
  mk_context *context = test_context();
  const mk_device *device = mk_device_of(context);
  const mk_kernel_info *left_out = NULL;
  bool emulated = gpu_is_emulated();
  for (int i = 0; i < shard->count; i++) {
    const mk_kernel_info *info = mk_kernel_at(shard->indices[i]);
    if (!device_runs(device, info)) {
      left_out = info;
      continue;
    }
    bool thorough = !tests_are_quick() && (depth_is("full") || !emulated || leads_tile_family(shard->indices[i]));
    case_set_kernel(info->name);
    body(&(test_kernel){info, context, emulated, thorough});
  }
  if (case_any_failed()) return;
  if (left_out) cr_skip_test("%s cannot run on sm_%d", left_out->name, device->compute_capability);
  if (case_count() == 0) cr_skip_test("no case applies to %s", mk_kernel_at(shard->indices[0])->name);
  cr_log_info("%d cases", case_count());
}

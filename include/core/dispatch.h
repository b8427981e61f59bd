/* The dispatch table, and choosing a kernel from it. Nothing here needs a GPU. */
#pragma once

#include "gpus.h"
#include "missing.h"
#include "tensor.h"

#define MKI_WORKSPACE_ALIGNMENT 256
#define MKI_IMAGE_PIECE 4000 /* bytes in one string literal of an embedded image; C99 promises only 4095 */
#define MKI_NO_FIT (-1.0)

typedef struct mki_row {
  mk_kernel_info info;
  const char *symbol;
  int32_t compute_capability; /* of info.arch; 0 for the portable tiles */
  int32_t blocks_per_sm;
  const void *traits;                       /* the struct mki_<role>_traits, if there is one */
  int (*find)(void **kernel);               /* in the source form */
  const char (*image)[MKI_IMAGE_PIECE + 1]; /* in the embedded form */
  size_t image_bytes;
  bool tuned_only;            /* it is here because it won on some tuned shape, and serves no others */
  const char *const *aliases; /* the names of dropped kernels that it succeeds, up to a NULL; or NULL */
} mki_row;

/* The generator defines this and mk_kernel_count. */
static const mki_row *mki_rows(void);

#ifndef MKI_COUNT_BEFORE_PRUNING
#define MKI_COUNT_BEFORE_PRUNING 0
#endif

MK_API const mk_kernel_info *mk_kernel_at(int32_t index) {
  return index >= 0 && index < mk_kernel_count() ? &mki_rows()[index].info : NULL;
}

MK_API mk_device mk_device_init(int32_t compute_capability) {
  const mki_arch_facts *facts = mki_arch_of(compute_capability);
  mk_device device;
  memset(&device, 0, sizeof device);
  device.size = sizeof device;
  device.compute_capability = compute_capability;
  device.sm_count = facts->sm_count;
  device.shared_bytes_per_block = facts->shared_bytes_per_block;
  device.shared_bytes_per_sm = facts->shared_bytes_per_sm;
  return device;
}

MK_API mk_plan mk_plan_init(void) {
  mk_plan plan;
  memset(&plan, 0, sizeof plan);
  plan.size = sizeof plan;
  plan.workspace_alignment = MKI_WORKSPACE_ALIGNMENT;
  plan.data_alignment = MKI_DATA_ALIGNMENT;
  return plan;
}

static inline mk_status mki_import_device(const mk_device *theirs, mk_device *device) {
  MKI_TRY(mki_import("device", theirs, device, sizeof *device));
  MKI_REQUIRE(device->sm_count > 0, "device.sm_count is %d; it must be positive", device->sm_count);
  MKI_SUPPORT(device->compute_capability >= MKI_OLDEST_CAPABILITY,
              "device.compute_capability is %d; it must be %d (Ampere) or more", device->compute_capability,
              MKI_OLDEST_CAPABILITY);
  return MK_OK;
}

/* Reserves the next part of the workspace, and returns its offset. */
static inline size_t mki_reserve(mk_plan *plan, int64_t bytes) {
  const size_t offset = plan->workspace_bytes;
  plan->workspace_bytes += (size_t)mki_round_up(bytes, MKI_WORKSPACE_ALIGNMENT);
  return offset;
}

static inline mk_status mki_check_workspace(const mk_plan *plan, const void *workspace, size_t bytes) {
  if (plan->workspace_bytes == 0) return MK_OK;
  if (!workspace || bytes < plan->workspace_bytes)
    return MKI_FAIL(MK_ERROR_WORKSPACE, "the workspace has %zu bytes; the plan asks for %zu", workspace ? bytes : 0,
                    plan->workspace_bytes);
  MKI_REQUIRE((uintptr_t)workspace % MKI_WORKSPACE_ALIGNMENT == 0, "workspace is %p; it must be aligned to %d bytes",
              workspace, MKI_WORKSPACE_ALIGNMENT);
  return MK_OK;
}

/* What an operation asks of the table. */
typedef struct mki_request {
  const char *op;
  const char *role;
  mk_family family;   /* from the descriptor */
  const char *kernel; /* from the descriptor */
  const void *call;   /* passed to the two functions */
  /* The time that a row's kernel would take, in any one unit, or MKI_NO_FIT. */
  double (*cost)(const mki_row *row, const mk_device *device, const void *call);
  /* Writes the manifest parameters of a kernel that would fit, as Lua; see also mki_describe_text. */
  void (*describe)(const void *call, char *text, size_t size);
} mki_request;

static inline bool mki_family_runs(mk_family family, const mk_device *device) {
  const int32_t needed = mki_facts_of(family)->compute_capability;
  return needed ? device->compute_capability == needed : device->compute_capability >= MKI_OLDEST_CAPABILITY;
}

/* A kernel of an opt-in family is there because the manifest asked for it, so one that fits wins. */
#define MKI_ASKED_FOR_FACTOR 1e-6

/* Tiles chosen for this GPU come first, then the portable ones, then those of other GPUs. */
static inline double mki_arch_penalty(const mki_row *row, const mk_device *device) {
  if (mki_facts_of(row->info.family)->is_opt_in) return MKI_ASKED_FOR_FACTOR;
  return row->compute_capability == device->compute_capability ? 1 : row->compute_capability == 0 ? 1.3 : 1.4;
}

/* A tuned shape speaks for the calls whose sizes differ from its own by less than this factor, all multiplied. */
#define MKI_TUNED_REACH 1.5

typedef struct mki_nearest {
  const char *kernel;
  double distance;
} mki_nearest;

static inline double mki_ratio(int64_t a, int64_t b) {
  return (double)mki_max(a, b) / (double)mki_max(mki_min(a, b), 1);
}

static inline void mki_consider(mki_nearest *nearest, double distance, const char *kernel) {
  if (distance >= nearest->distance) return;
  nearest->kernel = kernel;
  nearest->distance = distance;
}

/* The kernel that won on the nearest tuned shape, or NULL. A winner replaces only the kernel that it was timed against.
 */
#ifdef MKI_IS_TUNED
static const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned);
#else
static inline const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned) {
  (void)device, (void)request, (void)untuned;
  return NULL;
}
#endif

typedef enum mki_verdict {
  MKI_TUNED,
  MKI_FITS,
  MKI_OTHER_INSTRUCTIONS,
  MKI_TOO_MUCH_SHARED,
  MKI_NOT_ASKED_FOR,
  MKI_OTHER_CALLS,
  MKI_TUNED_FOR_OTHERS
} mki_verdict;

/* `moonkiln explain` defines this, to see each verdict. */
#ifndef MKI_OBSERVE
#define MKI_OBSERVE(row, verdict, cost) (void)0
#endif

/* An alias counts only if no kernel of the bundle has that name itself. */
static inline bool mki_is_named(const mki_row *row, const char *name) {
  const char *const *alias = row->aliases;
  while (alias && *alias && strcmp(*alias, name) != 0) alias++;
  if (!alias || !*alias) return strcmp(row->info.name, name) == 0;
  for (int32_t index = 0; index < mk_kernel_count(); index++)
    if (strcmp(mki_rows()[index].info.name, name) == 0) return row == &mki_rows()[index];
  return true;
}

static inline mki_verdict mki_judge(const mki_row *row, const mk_device *device, const mki_request *request,
                                    const char *tuned, double *cost) {
  if (!mki_family_runs(row->info.family, device)) return MKI_OTHER_INSTRUCTIONS;
  if (row->info.shared_bytes > device->shared_bytes_per_block) return MKI_TOO_MUCH_SHARED;
  if (request->family != MK_FAMILY_ANY && request->family != row->info.family) return MKI_NOT_ASKED_FOR;
  if (request->kernel && !mki_is_named(row, request->kernel)) return MKI_NOT_ASKED_FOR;
  *cost = request->cost(row, device, request->call) * mki_arch_penalty(row, device);
  if (*cost < 0) return MKI_OTHER_CALLS;
  if (tuned && strcmp(tuned, row->info.name) == 0) {
    *cost = 0;
    return MKI_TUNED;
  }
  return row->tuned_only && !request->kernel ? MKI_TUNED_FOR_OTHERS : MKI_FITS;
}

/* Gives the manifest entry that would help, or NULL. */
static inline const char *mki_explain_refusal(const mk_device *device, const mki_request *request,
                                              const mki_row *left_out) {
  if (left_out) {
    MKI_EXPLAIN("%s would fit, but was left out of this program; compile it with %s", left_out->info.name,
                mki_facts_of(left_out->info.family)->flags);
    return NULL;
  }
  if (request->kernel) {
    MKI_EXPLAIN("kernel is \"%.200s\"; no %s kernel of that name fits this call on sm_%d", request->kernel, request->op,
                device->compute_capability);
    return NULL;
  }
  char parameters[MKI_ENTRY_BYTES] = "";
  request->describe(request->call, parameters, sizeof parameters);
  const char *entry = mki_write_entry(request->op, parameters, device->compute_capability, request->family);
  MKI_EXPLAIN("no kernel in this bundle fits on sm_%d; add to the manifest: %.380s%s", device->compute_capability,
              mki_entry,
              mk_kernel_count() < MKI_COUNT_BEFORE_PRUNING ? ", unless a MOONKILN_NO_ macro left it out" : "");
  return entry;
}

/* The cheapest row of those compiled in, and of those left out. */
typedef struct mki_ranking {
  const mki_row *best[2];
  double cost[2];
} mki_ranking;

static inline mki_ranking mki_rank(const mk_device *device, const mki_request *request, const char *tuned) {
  mki_ranking ranking = {{NULL, NULL}, {0, 0}};
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (strcmp(row->info.role, request->role) != 0) continue;
    double cost = MKI_NO_FIT;
    const mki_verdict verdict = mki_judge(row, device, request, tuned, &cost);
    MKI_OBSERVE(row, verdict, cost);
    const uint32_t left_out = (device->families_left_out >> row->info.family) & 1;
    if (verdict > MKI_FITS || (ranking.best[left_out] && cost >= ranking.cost[left_out])) continue;
    ranking.best[left_out] = row;
    ranking.cost[left_out] = cost;
  }
  return ranking;
}

/* Picks the cheapest row that this program can run, and names it in the plan. */
static inline mk_status mki_select(const mk_device *device, const mki_request *request, mk_plan *plan,
                                   const mki_row **chosen) {
  MKI_REQUIRE((size_t)request->family < MKI_FAMILY_COUNT, "family is %d, which is no mk_family", (int)request->family);
  const mki_family_facts *family = mki_facts_of(request->family);
  MKI_SUPPORT(mki_family_runs(request->family, device), "family is %s, which needs sm_%d; this device is sm_%d",
              family->name, family->compute_capability, device->compute_capability);
  mki_ranking ranking = mki_rank(device, request, NULL);
  const char *tuned = ranking.best[0] ? mki_tuned_kernel(device, request, ranking.best[0]->info.name) : NULL;
  if (tuned) ranking = mki_rank(device, request, tuned);
  if (!ranking.best[0]) {
    mki_set_missing(plan, mki_explain_refusal(device, request, ranking.best[1]));
    return MK_ERROR_NOT_IN_BUNDLE;
  }
  *chosen = ranking.best[0];
  mki_set_missing(plan, NULL);
  plan->kernel = ranking.best[0]->info.name;
  plan->left_out = ranking.best[1] && ranking.cost[1] < ranking.cost[0] ? ranking.best[1]->info.name : NULL;
  return MK_OK;
}

/* The helper kernel that was generated along with `main`. If given, `matches` tells helpers of one role apart. */
static inline const mki_row *mki_helper(const mki_row *main_row, const char *role,
                                        bool (*matches)(const mki_row *helper, const mki_row *main_row)) {
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family == main_row->info.family && row->compute_capability == main_row->compute_capability &&
        strcmp(row->info.role, role) == 0 && (!matches || matches(row, main_row)))
      return row;
  }
  return NULL;
}

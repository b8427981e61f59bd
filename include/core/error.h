/* Failing with a reason, and reading structs that grow between releases. */
#pragma once

#include "api.h"

#include <stdio.h>
#include <string.h>

#ifdef _MSC_VER
static __declspec(thread) char mki_error[512];
#else
static __thread char mki_error[512];
#endif

/* Both record a printf-style reason; MKI_FAIL then evaluates to `status`. */
#define MKI_EXPLAIN(...) ((void)snprintf(mki_error, sizeof mki_error, __VA_ARGS__))
#define MKI_FAIL(status, ...) (MKI_EXPLAIN(__VA_ARGS__), (status))

#define MKI_TRY(call)                                                                                                  \
  do {                                                                                                                 \
    const mk_status mki_status = (call);                                                                               \
    if (mki_status != MK_OK) return mki_status;                                                                        \
  } while (0)

#define MKI_REQUIRE(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_INVALID, __VA_ARGS__))
#define MKI_SUPPORT(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_UNSUPPORTED, __VA_ARGS__))

MK_API int32_t mk_abi_version(void) { return MK_ABI_VERSION; }

MK_API const char *mk_last_error(void) { return mki_error; }

MK_API const char *mk_status_name(mk_status status) {
  static const char *const names[] = {
      "ok", "invalid", "unsupported", "not in this bundle", "workspace too small", "no driver", "CUDA error"};
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

static inline mk_status mki_read_size(const char *name, const void *sized, uint32_t *size) {
  MKI_REQUIRE(sized, "%s is NULL", name);
  memcpy(size, sized, sizeof *size);
  MKI_REQUIRE(*size >= 8 && *size <= 65536, "%s.size is %u; start from its _init function, or set size to its sizeof",
              name, (unsigned)*size);
  return MK_OK;
}

/* Copies a caller's struct, whose first field is its size. Fields that an older caller lacks become zero. */
static inline mk_status mki_import(const char *name, const void *theirs, void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  for (size_t i = our_size; i < size; i++)
    MKI_SUPPORT(!((const char *)theirs)[i], "%s sets a field at byte %zu, which this older bundle does not know", name,
                i);
  memset(ours, 0, our_size);
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return MK_OK;
}

/* A later release gives meanings to a struct's reserved flags, which this one must not ignore. */
static inline mk_status mki_check_reserved(const char *name, const bool *flags, size_t count) {
  for (size_t i = 0; i < count; i++) MKI_SUPPORT(!flags[i], "%s sets a flag that this bundle does not know", name);
  return MK_OK;
}

/* Fills as much of a caller's struct as its size, which stays, allows. */
static inline mk_status mki_export(const char *name, void *theirs, const void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  memcpy(theirs, &size, sizeof size);
  return MK_OK;
}

/* The CUDA driver, opened at run time and declared here so that no CUDA header is needed. */
#pragma once

#include "error.h"

#ifdef _WIN32
#include <windows.h> /* for LoadLibraryExA */

static inline void *mki_open_library(void) { return LoadLibraryExA("nvcuda.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32); }
static inline const char *mki_library_error(void) { return "nvcuda.dll cannot be loaded"; }

static inline void *mki_library_symbol(void *library, const char *name) {
  return (void *)(uintptr_t)GetProcAddress((HMODULE)library, name);
}
#else
#include <dlfcn.h> /* for dlopen */

static inline void *mki_open_library(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }
static inline const char *mki_library_error(void) { return dlerror(); }
static inline void *mki_library_symbol(void *library, const char *name) { return dlsym(library, name); }
#endif

enum {
  MKI_CU_NO_DEVICE = 100,
  MKI_CU_STUB_LIBRARY = 34,
  MKI_CU_INSUFFICIENT_DRIVER = 35,
  MKI_CU_UNSUPPORTED_PTX = 222,
  MKI_CU_SM_COUNT = 16,
  MKI_CU_MAJOR = 75,
  MKI_CU_MINOR = 76,
  MKI_CU_SHARED_PER_SM = 81,
  MKI_CU_SHARED_PER_BLOCK = 97,
  MKI_CU_KERNEL_MAX_THREADS = 0,
  MKI_CU_KERNEL_PTX_VERSION = 5,
  MKI_CU_KERNEL_MAX_SHARED = 8,
  MKI_CU_LAUNCH_CLUSTER = 4,
  MKI_CU_LAUNCH_OVERLAP = 6
};

#define MKI_CU_STREAM_PER_THREAD ((mk_stream)0x2)

typedef struct mki_cu_launch_attribute {
  uint32_t id, padding, value[16];
} mki_cu_launch_attribute;

typedef struct mki_cu_launch {
  uint32_t grid[3], block[3], shared_bytes;
  mk_stream stream;
  mki_cu_launch_attribute *attributes;
  uint32_t attribute_count;
} mki_cu_launch;

/* X(name, parameters); each returns a CUresult. */
#define MKI_DRIVER_CALLS(X)                                                                                            \
  X(Init, (unsigned))                                                                                                  \
  X(DriverGetVersion, (int *))                                                                                         \
  X(GetErrorString, (int, const char **))                                                                              \
  X(DeviceGetCount, (int *))                                                                                           \
  X(DeviceGet, (int *, int))                                                                                           \
  X(DeviceGetAttribute, (int *, int, int))                                                                             \
  X(DevicePrimaryCtxRetain, (void **, int))                                                                            \
  X(DevicePrimaryCtxRelease_v2, (int))                                                                                 \
  X(CtxGetDevice, (int *))                                                                                             \
  X(CtxPushCurrent_v2, (void *))                                                                                       \
  X(CtxPopCurrent_v2, (void **))                                                                                       \
  X(LibraryLoadData, (void **, const void *, void *, void **, unsigned, void *, void **, unsigned))                    \
  X(LibraryUnload, (void *))                                                                                           \
  X(LibraryGetKernel, (void **, void *, const char *))                                                                 \
  X(KernelGetFunction, (void **, void *))                                                                              \
  X(KernelGetAttribute, (int *, int, void *, int))                                                                     \
  X(KernelSetAttribute, (int, int, void *, int))                                                                       \
  X(LaunchKernelEx, (const mki_cu_launch *, void *, void **, void **))                                                 \
  X(TensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,        \
                           const uint32_t *, int, int, int, int))                                                      \
  X(MemsetD32Async, (uint64_t, unsigned, size_t, mk_stream))                                                           \
  X(MemcpyDtoHAsync_v2, (void *, uint64_t, size_t, mk_stream))                                                         \
  X(StreamSynchronize, (mk_stream))

typedef struct mki_driver {
  void *library;
#define MKI_DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  MKI_DRIVER_CALLS(MKI_DECLARE)
#undef MKI_DECLARE
} mki_driver;

static inline mk_status mki_cuda_status(const mki_driver *driver, const char *call, int result) {
  const char *text = NULL;
  if (result == 0) return MK_OK;
  if (result == MKI_CU_UNSUPPORTED_PTX)
    return MKI_FAIL(MK_ERROR_NO_DRIVER, "a kernel has no machine code for this GPU, and its PTX is from a later CUDA "
                                        "than the driver's; update the driver, or generate for this GPU's arch");
  driver->GetErrorString(result, &text);
  return MKI_FAIL(result == MKI_CU_NO_DEVICE || result == MKI_CU_STUB_LIBRARY ? MK_ERROR_NO_DRIVER : MK_ERROR_CUDA,
                  "%s failed with CUDA error %d: %s", call, result, text ? text : "unknown error");
}

/* Calls cu<name>, and evaluates to an mk_status. */
#define MKI_CUDA(driver, name, ...) mki_cuda_status((driver), "cu" #name, (driver)->name(__VA_ARGS__))

static inline mk_status mki_find_symbol(void *library, const char *name, void *function_pointer) {
  void *symbol = mki_library_symbol(library, name);
  if (!symbol)
    return MKI_FAIL(MK_ERROR_NO_DRIVER, "the NVIDIA driver has no %s; it must support CUDA 12 or later", name);
  memcpy(function_pointer, (const void *)&symbol, sizeof symbol); /* ISO C has no cast for this */
  return MK_OK;
}

/* The library is never closed: the driver's own threads outlive any one context. */
static inline mk_status mki_open_driver(mki_driver *driver) {
  driver->library = mki_open_library();
  if (!driver->library) return MKI_FAIL(MK_ERROR_NO_DRIVER, "no NVIDIA driver: %s", mki_library_error());
#define MKI_FIND(name, parameters) MKI_TRY(mki_find_symbol(driver->library, "cu" #name, (void *)&driver->name));
  MKI_DRIVER_CALLS(MKI_FIND)
#undef MKI_FIND
  return MKI_CUDA(driver, Init, 0) == MK_OK ? MK_OK : MK_ERROR_NO_DRIVER;
}

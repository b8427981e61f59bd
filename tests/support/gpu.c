#include "support/gpu.h"

#include <criterion/criterion.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "support/case.h"
#include "support/random.h"

enum { STREAM_NON_BLOCKING = 1, CAPTURE_MODE_GLOBAL = 0, ERROR_STUB_LIBRARY = 34, ERROR_NO_DEVICE = 100 };
enum { LARGE_BYTES = 1 << 30 };

static void *library;
static void *primary_context;

void *gpu_symbol(const char *name) {
  void *symbol = dlsym(library, name);
  case_assert(symbol, "the driver has no %s", name);
  return symbol;
}

void gpu_check(int result, const char *call) {
  if (result == 0) return;
  const char *text = "unknown error";
  ((int (*)(int, const char **))gpu_symbol("cuGetErrorString"))(result, &text);
  case_assert(false, "%s: %s (%d)", call, text, result);
}

void gpu_open(void) {
  if (!primary_context) {
    library = dlopen("libcuda.so.1", RTLD_NOW);
    case_assert(library || !getenv("MOONKILN_EMULATE"), "the emulator did not load: %s", dlerror());
    if (!library) cr_skip_test("needs a CUDA driver or the emulator: %s", dlerror());
    int result = ((int (*)(unsigned))gpu_symbol("cuInit"))(0);
    if (result == ERROR_NO_DEVICE || result == ERROR_STUB_LIBRARY) cr_skip_test("needs a CUDA device");
    gpu_check(result, "cuInit");
    DRIVER_CALL(cuDevicePrimaryCtxRetain, (void **, int), &primary_context, 0);
  }
  DRIVER_CALL(cuCtxSetCurrent, (void *), primary_context);
}

bool gpu_is_emulated(void) {
  char name[256] = "";
  DRIVER_CALL(cuDeviceGetName, (char *, int, int), name, sizeof name, 0);
  return strstr(name, "emulator") != NULL;
}

void gpu_require_hardware(const char *need) {
  gpu_open();
  if (gpu_is_emulated()) cr_skip_test("needs a GPU for %s", need);
}

// Tests run side by side, and the card cannot hold gigabytes for each. So a process locks its program's file for as
// long as it has a large allocation.
static struct {
  void *allocations[16];
  int count, locked_file;
} large;

static void await_turn_at_large_memory(void) {
  case_assert(large.count < COUNT_OF(large.allocations), "too many large allocations");
  if (large.count > 0) return;
  large.locked_file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  case_assert(flock(large.locked_file, LOCK_EX) == 0, "flock: %s", strerror(errno));
}

void *gpu_alloc(size_t bytes) {
  const bool is_large = bytes >= LARGE_BYTES && !gpu_is_emulated();
  if (is_large) await_turn_at_large_memory();
  void *device = NULL;
  DRIVER_CALL(cuMemAlloc_v2, (void **, size_t), &device, bytes ? bytes : 1);
  if (is_large) large.allocations[large.count++] = device;
  return device;
}

void gpu_free(void *device) {
  DRIVER_CALL(cuMemFree_v2, (void *), device);
  for (int i = 0; i < large.count; i++) {
    if (large.allocations[i] != device) continue;
    large.allocations[i] = large.allocations[--large.count];
    if (large.count == 0) close(large.locked_file);
  }
}

void gpu_fill(void *device, unsigned char byte, size_t bytes) {
  if (bytes) DRIVER_CALL(cuMemsetD8_v2, (void *, unsigned char, size_t), device, byte, bytes);
}

void gpu_upload(void *device, const void *host, size_t bytes) {
  if (bytes) DRIVER_CALL(cuMemcpyHtoD_v2, (void *, const void *, size_t), device, host, bytes);
}

void gpu_download(void *host, const void *device, size_t bytes) {
  if (bytes) DRIVER_CALL(cuMemcpyDtoH_v2, (void *, const void *, size_t), host, device, bytes);
}

void gpu_finish(void) { gpu_check(((int (*)(void))gpu_symbol("cuCtxSynchronize"))(), "cuCtxSynchronize"); }

void *gpu_stream_create(void) {
  void *stream = NULL;
  DRIVER_CALL(cuStreamCreate, (void **, unsigned), &stream, STREAM_NON_BLOCKING);
  return stream;
}

void gpu_stream_finish(void *stream) { DRIVER_CALL(cuStreamSynchronize, (void *), stream); }

void gpu_stream_destroy(void *stream) { DRIVER_CALL(cuStreamDestroy_v2, (void *), stream); }

void gpu_capture_begin(void *stream) {
  DRIVER_CALL(cuStreamBeginCapture_v2, (void *, int), stream, CAPTURE_MODE_GLOBAL);
}

void *gpu_capture_end(void *stream) {
  void *recording = NULL, *graph = NULL;
  DRIVER_CALL(cuStreamEndCapture, (void *, void **), stream, &recording);
  DRIVER_CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &graph, recording, 0);
  DRIVER_CALL(cuGraphDestroy, (void *), recording);
  return graph;
}

void gpu_graph_launch(void *graph, void *stream) { DRIVER_CALL(cuGraphLaunch, (void *, void *), graph, stream); }

void gpu_graph_destroy(void *graph) { DRIVER_CALL(cuGraphExecDestroy, (void *), graph); }

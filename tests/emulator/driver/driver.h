// What the driver's entry points share.
#pragma once
#include "../cuda.h"

#include <functional>
#include <mutex>
#include <vector>

struct CUctx_st {
  int references;
  bool poisoned;
  int sm_count;                               // of a green context; 0 for all
  std::vector<std::function<void()>> pending; // work that nothing has waited for yet
};

// Entry points that bundles and tests look up by name, beyond those of cuda.h.
extern "C" {
CUresult cuDriverGetVersion(int *version);
CUresult cuCtxGetDevice(CUdevice *handle);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice handle);
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel);
}

namespace emu {

extern std::recursive_mutex driver_mutex;

// Every entry point starts with EMU_API and one of these three: it takes the lock, and returns any error.
CUresult check_initialised();
CUresult check_device(CUdevice handle);
CUresult check_context();
#define EMU_TRY(call)                                                                                                  \
  if (const CUresult failure = (call)) return failure
#define EMU_API(check)                                                                                                 \
  const std::lock_guard<std::recursive_mutex> lock(emu::driver_mutex);                                                 \
  EMU_TRY(check)

// A real driver gives only a code; this also prints the rule that was broken.
__attribute__((format(printf, 2, 3))) CUresult refuse(CUresult error, const char *pattern, ...);

CUcontext current_context(); // null if there is none
CUcontext create_context(int sm_count);

// The primary context runs work at once. Any other holds it back until it is waited for, so that what went to the wrong
// context runs out of order.
void enqueue(CUcontext context, std::function<void()> work);
void finish(CUcontext context);

// After a kernel's fault every call in the context fails, as on a GPU, until its last release.
void poison_context();

CUstream create_stream(CUcontext context);
CUresult check_stream(CUstream stream);
CUresult check_no_capture();                              // for calls that invalidate a capture in progress
void submit(CUstream stream, std::function<void()> work); // enqueues it, or records it in the stream's capture

} // namespace emu

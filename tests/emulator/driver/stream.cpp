// Streams and graphs. Work goes to its stream's context, unless the stream is being captured.
#include "driver.h"

#include <memory>
#include <set>
#include <vector>

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  CUcontext context;
  std::unique_ptr<CUgraph_st> capture;
  CUstreamCaptureMode mode;
  const void *capturing_thread;
  bool invalidated;
};

namespace {

std::set<CUstream> streams;
thread_local char this_thread;

// The null stream, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
bool is_builtin(CUstream stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }
bool is_capturing(CUstream stream) { return !is_builtin(stream) && stream->capture; }
CUcontext context_of(CUstream stream) { return is_builtin(stream) ? emu::current_context() : stream->context; }

CUresult invalidate_capture(CUstream stream) {
  stream->invalidated = true;
  return emu::refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a call allocates or synchronises during stream capture");
}

} // namespace

namespace emu {

CUstream create_stream(CUcontext context) { return *streams.insert(new CUstream_st{context, {}, {}, {}, {}}).first; }

CUresult check_stream(CUstream stream) {
  EMU_TRY(check_context());
  return is_builtin(stream) || streams.count(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult check_no_capture() {
  for (CUstream stream : streams) {
    if (!stream->capture || stream->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL || stream->capturing_thread == &this_thread)
      return invalidate_capture(stream);
  }
  return CUDA_SUCCESS;
}

void submit(CUstream stream, std::function<void()> work) {
  if (is_capturing(stream))
    stream->capture->work.push_back(std::move(work));
  else
    enqueue(context_of(stream), std::move(work));
}

} // namespace emu

using namespace emu;

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  EMU_API(check_context());
  *stream = create_stream(current_context());
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  EMU_API(check_initialised());
  if (!streams.erase(stream)) return CUDA_ERROR_INVALID_HANDLE;
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  EMU_API(check_stream(stream));
  if (is_capturing(stream)) return invalidate_capture(stream);
  finish(context_of(stream));
  return context_of(stream)->poisoned ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  EMU_API(check_stream(stream));
  if (is_builtin(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  *stream = {stream->context, std::make_unique<CUgraph_st>(), mode, &this_thread, false};
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  EMU_API(check_stream(stream));
  if (!is_capturing(stream)) return CUDA_ERROR_ILLEGAL_STATE;
  if (stream->invalidated) stream->capture.reset();
  *graph = stream->capture.release();
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  EMU_API(check_context());
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  *executable = new CUgraphExec_st{*graph};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  EMU_API(check_stream(stream));
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  for (const auto &work : executable->work) submit(stream, work);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  EMU_API(executable ? check_initialised() : CUDA_ERROR_INVALID_VALUE);
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  EMU_API(graph ? check_initialised() : CUDA_ERROR_INVALID_VALUE);
  delete graph;
  return CUDA_SUCCESS;
}

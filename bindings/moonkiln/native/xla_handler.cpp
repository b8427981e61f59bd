// The one XLA FFI handler behind moonkiln.jax. A call's attributes hold its descriptor, and say where addresses go.
#include "xla/ffi/api/ffi.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace ffi = xla::ffi;

namespace {

constexpr size_t DESCRIPTOR_WORDS = 512; // _descriptor.py has the same
constexpr uintptr_t WORKSPACE_ALIGNMENT = 256;

struct Target {
  int (*launch)(void *context, const void *descriptor, void *workspace, size_t workspace_bytes, void *stream);
  const char *(*last_error)();
  void *context;
};

std::mutex targets_mutex;
std::map<std::pair<int64_t, int32_t>, Target> targets; // by key and device

const Target *find_target(int64_t key, int32_t device) {
  const std::lock_guard<std::mutex> lock(targets_mutex);
  const auto found = targets.find({key, device});
  return found == targets.end() ? nullptr : &found->second;
}

using Words = ffi::Span<const int64_t>;

// `addresses` is pairs: a word of the descriptor, then the index of a buffer, or minus the word that it points to.
// Buffers count through the operands and then the results, the last of which is the workspace.
ffi::Error launch(void *stream, int32_t device, ffi::RemainingArgs operands, ffi::RemainingRets results, int64_t key,
                  Words descriptor, Words addresses) {
  const Target *target = find_target(key, device);
  if (!target || descriptor.size() > DESCRIPTOR_WORDS)
    return ffi::Error::Internal("Moonkiln did not trace this call in this process, or not for this device");
  const auto buffer = [&](size_t index) {
    return index < operands.size() ? *operands.get<ffi::AnyBuffer>(index)
                                   : **results.get<ffi::AnyBuffer>(index - operands.size());
  };
  int64_t words[DESCRIPTOR_WORDS];
  std::copy(descriptor.begin(), descriptor.end(), words);
  for (size_t pair = 0; pair < addresses.size(); pair += 2) {
    const int64_t source = addresses[pair + 1];
    words[addresses[pair]] = reinterpret_cast<int64_t>(source < 0 ? words - source : buffer(source).untyped_data());
  }
  const ffi::AnyBuffer workspace = buffer(operands.size() + results.size() - 1);
  const uintptr_t padding = -reinterpret_cast<uintptr_t>(workspace.untyped_data()) % WORKSPACE_ALIGNMENT;
  const int status = target->launch(target->context, words, static_cast<char *>(workspace.untyped_data()) + padding,
                                    workspace.size_bytes() - padding, stream);
  return status ? ffi::Error::Internal(target->last_error()) : ffi::Error::Success();
}

ffi::Error emulate(ffi::RemainingArgs operands, ffi::RemainingRets results, int64_t key, Words descriptor,
                   Words addresses) {
  return launch(nullptr, 0, operands, results, key, descriptor, addresses);
}

} // namespace

#define BIND_CALL                                                                                                      \
  RemainingArgs().RemainingRets().Attr<int64_t>("key").Attr<Words>("descriptor").Attr<Words>("addresses")

// A launch only puts kernels on the stream, so XLA may capture it in a graph.
XLA_FFI_DEFINE_HANDLER_SYMBOL(moonkiln_gpu, launch,
                              ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void *>>().Ctx<ffi::DeviceOrdinal>().BIND_CALL,
                              {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(moonkiln_cpu, emulate, ffi::Ffi::Bind().BIND_CALL);

extern "C" void moonkiln_add_target(int64_t key, int32_t device, decltype(Target::launch) function,
                                    decltype(Target::last_error) last_error, void *context) {
  const std::lock_guard<std::mutex> lock(targets_mutex);
  targets.insert({{key, device}, {function, last_error, context}});
}

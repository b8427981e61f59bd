#include "device.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sys/mman.h>

namespace emu {

Device device;

namespace {

// Larger allocations are mapped lazily and not filled, so that tests of 64-bit offsets pay only for what they touch.
constexpr size_t LARGEST_FILLED = size_t{256} << 20;
std::map<uintptr_t, size_t> allocations;
bool shares_host_memory;

// Leaves `value` alone if the variable is unset.
bool read_number(const char *variable, long long lowest, long long highest, long long &value) {
  const char *text = getenv(variable);
  if (!text || !*text) return true;
  char *end = nullptr;
  value = strtoll(text, &end, 10);
  if (!*end && value >= lowest && value <= highest) return true;
  fprintf(stderr, "moonkiln emulator: %s=%s: expected a number from %lld to %lld\n", variable, text, lowest, highest);
  return false;
}

bool read_arch(int &arch) {
  const char *text = getenv("MOONKILN_EMULATE");
  if (!text || !*text) return true;
  char *end = nullptr;
  const long number = strncmp(text, "sm_", 3) == 0 ? strtol(text + 3, &end, 10) : 0;
  if (number >= 80 && number <= 999 && (!*end || strcmp(end, "a") == 0)) {
    arch = static_cast<int>(number);
    return true;
  }
  fprintf(stderr, "moonkiln emulator: MOONKILN_EMULATE=%s: expected sm_80 or later, such as sm_86 or sm_90a\n", text);
  return false;
}

} // namespace

bool configure_device() {
  int arch = 90;
  long long sm_count = 4, seed = 0;
  if (!read_arch(arch) || !read_number("MOONKILN_EMULATE_SMS", 1, 256, sm_count) ||
      !read_number("MOONKILN_EMULATE_SEED", 0, INT64_MAX, seed))
    return false;
  const bool ampere_large = arch == 80 || arch == 87, later_large = arch >= 90 && arch < 120;
  const int shared_kb = ampere_large ? 164 : later_large ? 228 : 100;
  const int threads = arch == 80 || later_large ? 2048 : 1536;
  device = {arch, static_cast<int>(sm_count), shared_kb * 1024, threads, static_cast<uint64_t>(seed)};
  return true;
}

void *allocate_global(size_t bytes) {
  void *base = nullptr;
  if (bytes > LARGEST_FILLED) {
    base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) return nullptr;
  } else {
    if (posix_memalign(&base, 256, bytes) != 0) return nullptr;
    memset(base, 0xFF, bytes); // NaN in every floating-point format
  }
  allocations[reinterpret_cast<uintptr_t>(base)] = bytes;
  return base;
}

bool free_global(void *base) {
  const auto found = allocations.find(reinterpret_cast<uintptr_t>(base));
  if (found == allocations.end()) return false;
  if (found->second > LARGEST_FILLED)
    munmap(base, found->second);
  else
    free(base);
  allocations.erase(found);
  return true;
}

bool is_global(const void *address, size_t bytes) {
  if (shares_host_memory) return address != nullptr;
  const auto start = reinterpret_cast<uintptr_t>(address);
  auto found = allocations.upper_bound(start);
  if (found == allocations.begin()) return false;
  --found;
  return bytes <= found->second && start - found->first <= found->second - bytes;
}

} // namespace emu

// For the Python bindings, whose tensors come from a framework's allocator: any address now counts as global memory.
extern "C" void emulator_share_host_memory() { emu::shares_host_memory = true; }

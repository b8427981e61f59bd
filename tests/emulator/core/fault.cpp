// Says what a kernel did wrong, and where.
#include "machine.h"

#include <cstdarg>
#include <cstdio>

extern "C" __attribute__((weak)) void __sanitizer_print_stack_trace(); // NOLINT(bugprone-reserved-identifier)

namespace emu {
namespace {

constexpr size_t MOST_CLUSTERS_SHOWN = 4;

std::string name_of(const Block &block) {
  return format("block (%u,%u,%u)", block.index.x, block.index.y, block.index.z);
}

std::string position_of(const Thread &thread) {
  if (!thread.site.file) return thread.instruction;
  return format("%s at %s:%d", thread.instruction, thread.site.file, thread.site.line);
}

// Lanes that only wait for their own warp are left out: the others explain them.
std::string waits_of(const Warp &warp) {
  std::string text, previous;
  for (unsigned lane = 0; lane < 32; lane++) {
    if (!(warp.live >> lane & 1) || !warp.lanes[lane].reason) continue;
    const std::string wait = position_of(warp.lanes[lane]) + " waits for " + (*warp.lanes[lane].reason)();
    if (wait != previous) text += (text.empty() ? "" : "; ") + wait;
    previous = wait;
  }
  return text.empty() ? "exited" : text;
}

void print_waits(const Block &block) {
  fprintf(stderr, "  %s\n", name_of(block).c_str());
  for (size_t first = 0, last = 0; first < block.warps.size(); first = ++last) {
    const std::string waits = waits_of(block.warps[first]);
    while (last + 1 < block.warps.size() && waits_of(block.warps[last + 1]) == waits) last++;
    const std::string warps = first == last ? format("warp %zu", first) : format("warps %zu-%zu", first, last);
    fprintf(stderr, "    %s: %s\n", warps.c_str(), waits.c_str());
  }
}

} // namespace

std::string format(const char *pattern, ...) {
  char text[1024];
  va_list values;
  va_start(values, pattern);
  vsnprintf(text, sizeof text, pattern, values);
  va_end(values);
  return text;
}

void fault(const char *pattern, ...) {
  fprintf(stderr, "moonkiln emulator: fault in %s, %s thread %u, in %s:\n  ", launch.kernel->name,
          name_of(*self->block).c_str(), self->id, position_of(*self).c_str());
  va_list values;
  va_start(values, pattern);
  vfprintf(stderr, pattern, values);
  va_end(values);
  fputc('\n', stderr);
  if (__sanitizer_print_stack_trace) __sanitizer_print_stack_trace();
  abandon_grid();
}

void report_deadlock(const std::vector<std::unique_ptr<Cluster>> &resident) {
  fprintf(stderr, "moonkiln emulator: deadlock in %s\n", launch.kernel->name);
  for (size_t i = 0; i < resident.size() && i < MOST_CLUSTERS_SHOWN; i++)
    for (const Block &block : resident[i]->blocks) print_waits(block);
  if (resident.size() > MOST_CLUSTERS_SHOWN)
    fprintf(stderr, "  and %zu more blocks\n", (resident.size() - MOST_CLUSTERS_SHOWN) * volume(launch.cluster));
  abandon_grid();
}

void check_global(const void *address, size_t bytes, size_t alignment) {
  if (launch.overlaps_previous && !self->block->waited_for_previous_grid)
    fault("global memory is used before the wait for the previous grid");
  if (!is_global(address, bytes)) fault("%zu bytes at %p are out of bounds in global memory", bytes, address);
  if (reinterpret_cast<uintptr_t>(address) % alignment) fault("%p is not aligned to %zu bytes", address, alignment);
}

void run_stand_in(const void *) { fault("this is a stand-in: the kernel was left out of the build"); }

} // namespace emu

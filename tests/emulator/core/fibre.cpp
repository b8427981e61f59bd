#include "fibre.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <vector>

// A new fibre's first frame is FRAME_WORDS of zeros, with its entry where the switch finds its return address.
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, ENTRY_WORD = 6 };
__asm__(R"(
  .pushsection .text
  .globl emu_switch_stacks
  .hidden emu_switch_stacks
emu_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, ENTRY_WORD = 11 };
__asm__(R"(
  .pushsection .text
  .balign 4
  .globl emu_switch_stacks
  .hidden emu_switch_stacks
emu_switch_stacks:
  sub sp, sp, 160
  stp x19, x20, [sp, 0];  stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96];   stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x9, sp
  str x9, [x0]
  mov sp, x1
  ldp x19, x20, [sp, 0];  ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]
  ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x9, [sp, 80]
  ldp d8, d9, [sp, 96];   ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  add sp, sp, 160
  mov x30, xzr
  ret x9
  .popsection
)");
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

namespace emu {
namespace {

// Room for a sanitizer's report. The odd cache lines keep the tops of neighbouring stacks in different cache sets.
constexpr size_t STACK_BYTES = 256 * 1024 + 9 * 64;
constexpr size_t STACKS_PER_MAPPING = 128;
std::vector<char *> idle_stacks;

char *take_stack() {
  if (idle_stacks.empty()) {
    const size_t bytes = STACKS_PER_MAPPING * STACK_BYTES;
    void *mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) {
      perror("moonkiln emulator: no memory for threads' stacks");
      abort();
    }
    madvise(mapping, bytes, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < bytes; at += STACK_BYTES) idle_stacks.push_back(static_cast<char *>(mapping) + at);
  }
  char *stack = idle_stacks.back();
  idle_stacks.pop_back();
  return stack;
}

} // namespace

void Fibre::start(void (*entry)()) {
  stack = take_stack();
  void **frame = reinterpret_cast<void **>(stack + STACK_BYTES) - FRAME_WORDS;
  memset(static_cast<void *>(frame), 0, FRAME_WORDS * sizeof *frame);
  frame[ENTRY_WORD] = reinterpret_cast<void *>(entry);
  saved = static_cast<void *>(frame);
}

Fibre::~Fibre() {
  if (stack) idle_stacks.push_back(stack);
}

void discard_idle_stacks() { idle_stacks.clear(); }

} // namespace emu

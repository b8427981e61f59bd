// What compiled kernels and the emulator's library both know.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

#define EMU_VECTORS(name, type)                                                                                        \
  struct alignas(8) name##2 {                                                                                          \
    type x, y;                                                                                                         \
  };                                                                                                                   \
  struct alignas(16) name##4 {                                                                                         \
    type x, y, z, w;                                                                                                   \
  };                                                                                                                   \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; }                                                     \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(float, float)

namespace emu {

enum class Format : uint8_t { bf16, f16, e4m3, e5m2 };

// Every wrapper takes a last, defaulted `Site`, so that a fault can name the kernel's line.
struct Site {
  const char *file;
  int line;
  static Site here(const char *file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

// What a CUkernel points to.
struct Kernel {
  const char *name;
  void (*body)(const void *params);
  size_t params_bytes;
  int max_threads, blocks_per_sm;
  int max_dynamic_shared = 48 * 1024;
};

// These never change within a fibre, which is all that a kernel can observe.
__attribute__((const)) uint3 thread_index();
__attribute__((const)) uint3 block_index();
__attribute__((const)) uint3 block_size();
__attribute__((const)) uint3 grid_size();

void run_stand_in(const void *params);

} // namespace emu

#define EMU_SITE emu::Site site = emu::Site::here()

// Wrappers with a number in their name: EMU_NUMBERED(f, 2) makes f_2() call f(2).
#define EMU_NUMBERED(name, n)                                                                                          \
  inline void name##_##n(EMU_SITE) { emu::name(n, site); }
// clang-format off
#define EMU_EACH_PENDING(X, name) \
  X(name, 0) X(name, 1) X(name, 2) X(name, 3) X(name, 4) X(name, 5) X(name, 6) X(name, 7)
#define EMU_EACH_MULTIPLE_OF_8(X, name) \
  X(name, 8)   X(name, 16)  X(name, 24)  X(name, 32)  X(name, 40)  X(name, 48)  X(name, 56)  X(name, 64)  \
  X(name, 72)  X(name, 80)  X(name, 88)  X(name, 96)  X(name, 104) X(name, 112) X(name, 120) X(name, 128) \
  X(name, 136) X(name, 144) X(name, 152) X(name, 160) X(name, 168) X(name, 176) X(name, 184) X(name, 192) \
  X(name, 200) X(name, 208) X(name, 216) X(name, 224) X(name, 232) X(name, 240) X(name, 248) X(name, 256)
// clang-format on

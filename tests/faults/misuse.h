// Tiny kernels that each break one rule, but only when `wrong` is set.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { MISUSE_THREADS = 256, MISUSE_SHARED_BYTES = 4096, MISUSE_WORDS = 64 };

typedef struct {
  uint32_t *words; // MISUSE_WORDS zeros
  int index;
  bool wrong;
} misuse_params;

typedef enum { ALONE, IN_A_PAIR, OVERLAPPING, ON_BLACKWELL } misuse_launch;

typedef struct {
  void (*body)(const misuse_params *);
  const char *name, *complaint;
  misuse_launch launch;
} misuse;

#ifdef __cplusplus
extern "C" {
#endif
const misuse *misuse_at(int index); // NULL past the last
int misuse_kernel_find(void **kernel);
#ifdef __cplusplus
}
#endif

/* Device memory for the examples, straight from the driver, so that they build with no CUDA toolkit.
 * A real program would use its own allocator: Moonkiln only ever sees pointers. Any failure here exits. */
#ifndef EXAMPLES_DEVICE_MEMORY_H
#define EXAMPLES_DEVICE_MEMORY_H

#include "moonkiln.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void must(mk_status status) {
  if (status == MK_OK) return;
  fprintf(stderr, "%s: %s\n", mk_status_name(status), mk_last_error());
  exit(EXIT_FAILURE);
}

static inline void driver_check(int result, const char *name) {
  if (result == 0) return;
  fprintf(stderr, "%s failed with CUDA error %d\n", name, result);
  exit(EXIT_FAILURE);
}

static inline void driver_find(const char *name, void *function_pointer) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  void *symbol = library ? dlsym(library, name) : NULL;
  driver_check(symbol ? 0 : -1, name);
  memcpy(function_pointer, (const void *)&symbol, sizeof symbol); /* ISO C has no cast for this */
}

/* Calls the driver function `name`, whose parameter list is `parameters`. */
#define DRIVER_CALL(name, parameters, ...)                                                                             \
  do {                                                                                                                 \
    int(*function) parameters; /* NOLINT(bugprone-macro-parentheses) */                                                \
    driver_find(#name, (void *)&function);                                                                             \
    driver_check(function(__VA_ARGS__), #name);                                                                        \
  } while (0)

/* Makes device 0 current, and prints its name. Call it after mk_create, which starts the driver. */
static inline void device_open(void) {
  void *context = NULL;
  char name[128];
  DRIVER_CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
  DRIVER_CALL(cuCtxSetCurrent, (void *), context);
  DRIVER_CALL(cuDeviceGetName, (char *, int, int), name, (int)sizeof name, 0);
  printf("device: %s%s\n", name, strstr(name, "emulator") ? " (this run is emulated on the CPU)" : "");
}

static inline void device_write(void *device, const void *host, size_t bytes) {
  DRIVER_CALL(cuMemcpyHtoD_v2, (void *, const void *, size_t), device, host, bytes);
}

/* Copies `host` in, unless it is NULL. */
static inline void *device_new(const void *host, size_t bytes) {
  void *device = NULL;
  if (bytes) DRIVER_CALL(cuMemAlloc_v2, (void **, size_t), &device, bytes);
  if (host) device_write(device, host, bytes);
  return device;
}

/* Waits for the default stream. */
static inline void device_read(void *host, const void *device, size_t bytes) {
  DRIVER_CALL(cuMemcpyDtoH_v2, (void *, const void *, size_t), host, device, bytes);
}

static inline void device_free(void *device) {
  if (device) DRIVER_CALL(cuMemFree_v2, (void *), device);
}

/* A bf16 is the upper half of a float. */
static inline uint16_t bf16_from_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float bf16_to_float(uint16_t half) {
  uint32_t bits = (uint32_t)half << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Fills with the same numbers from -2 to 2 on every machine. */
static inline void bf16_fill_random(uint16_t *values, size_t count, uint32_t seed) {
  for (size_t i = 0; i < count; i++) {
    seed = seed * 1664525 + 1013904223;
    values[i] = bf16_from_float((float)(seed >> 16) / 16384 - 2);
  }
}

#endif

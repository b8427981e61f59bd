// The CUDA driver, opened at run time: the same test code runs on a GPU and on the emulator.
// Any driver error fails the running test.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes device 0's primary context current on this thread, or skips the test if there is no driver or device.
void gpu_open(void);
bool gpu_is_emulated(void);
// Skips the test unless the device is real; `need` completes "needs a GPU for ...".
void gpu_require_hardware(const char *need);
// Any driver entry point, and the check for what it returns.
void *gpu_symbol(const char *name);
void gpu_check(int result, const char *call);

// Calls the driver function `name`, whose parameter list is `parameters`. Device addresses pass as pointers.
#define DRIVER_CALL(name, parameters, ...) gpu_check(((int(*) parameters)gpu_symbol(#name))(__VA_ARGS__), #name)

void *gpu_alloc(size_t bytes);
void gpu_free(void *device);
void gpu_fill(void *device, unsigned char byte, size_t bytes);
void gpu_upload(void *device, const void *host, size_t bytes);
void gpu_download(void *host, const void *device, size_t bytes);
// Waits for all streams. Uploads and fills may still be under way until then.
void gpu_finish(void);

// A stream that does not synchronise with the default one.
void *gpu_stream_create(void);
void gpu_stream_finish(void *stream);
void gpu_stream_destroy(void *stream);

// Work given to the stream between these two is recorded, not run; the result is an executable graph.
void gpu_capture_begin(void *stream);
void *gpu_capture_end(void *stream);
void gpu_graph_launch(void *graph, void *stream);
void gpu_graph_destroy(void *graph);

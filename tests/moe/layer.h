// Running one layer of experts, forward and backward, against an fp64 reference.
#pragma once

#include "support/activation.h"
#include "support/expected.h"
#include "support/gpu.h"
#include "support/kernels.h"
#include "support/tensor.h"

// The gradients are in this order too.
enum { X, WEIGHTS, W_UP, W_DOWN, UP_BIAS, DOWN_BIAS, INPUTS };

typedef struct {
  const char *name;
  int tokens, choices, groups, width, units;
  int first_expert, strangers; // ids are drawn from the groups' and from this many on either side
  bool has_biases, interleaved;
  bool saturated;   // pre-activations reach the hundreds
  unsigned without; // a bit for each gradient that is not asked for
  layout layout;

  // These follow the kernel.
  mk_dtype dtype;
  activation activation;
  bool transposed;
} layer_case;

typedef struct {
  const test_kernel *kernel;
  layer_case spec;
  array experts, inputs[INPUTS], dy;
  struct {
    tensor experts, inputs[INPUTS], y, pre_activations, dy, gradients[INPUTS], workspace;
  } device;
  size_t workspace_bytes;
  mk_moe_desc forward;
  mk_moe_backward_desc backward;
} layer;

layer_case layer_case_for(const test_kernel *kernel, const char *name, int tokens, int choices, int groups, int width,
                          int units);

// All the steps below in one.
void layer_check(const test_kernel *kernel, const layer_case *c);

// Begins the case and makes its host data, which the caller may then change. False: the case is left out.
bool layer_begin(layer *l, const test_kernel *kernel, const layer_case *c);
void layer_upload(layer *l);
// Forward, and for a backward kernel backward too. `call` is the layer.
mk_status layer_launch(const void *call, mk_context *context, mk_stream stream);
void layer_verify(const layer *l);
void layer_end(layer *l);

// Magnitudes are in units of the dtype's epsilon. With no `gradients`, only y is found.
void layer_reference(const layer *l, expected *y, expected gradients[INPUTS]);

// Running one case on one backward kernel. out and lse come from the reference, not from a forward kernel.
#pragma once

#include "attention/buffers.h"
#include "attention/gradients.h"
#include "support/gpu.h"

#define BACKWARD_TEST(name) KERNEL_TEST(attention_backward, name, "attention_backward")

typedef struct {
  attention_case forward;
  bool deterministic, has_dlse;
  bool has_dmask; // a pattern gives it as the gradient of its own mask, along with that of its slopes
  layout dout_layout, dq_layout, dk_layout, dv_layout;
} backward_case;

typedef struct {
  const test_kernel *kernel;
  backward_case spec;
  attention_problem problem;
  attention_given given;
  attention_buffers buffers;
  tensor dout, dlse, dq, dk, dv, dsinks, dmask, dslopes, workspace;
  mk_pattern_argument pattern_gradients[2];
  mk_attention_backward_desc desc;
} backward;

// One dense sequence and one head, as attention_case_for.
backward_case backward_case_for(const test_kernel *kernel, int queries, int keys);

// All the steps below in one.
void backward_check(const test_kernel *kernel, const backward_case *c);

// Begins the case and makes q, k and v on the host, which the caller may then change. False: the case is left out.
bool backward_begin(backward *b, const test_kernel *kernel, const backward_case *c);
// A NaN reaches even the keys that a mask hides, as 0 x NaN. This leaves the mask, if any, none to hide.
void backward_hide_no_keys(backward *b);
// Makes what the call takes as given, which the caller may then change.
void backward_draw_given(backward *b);
// Uploads, and plans with the kernel forced. The gradients and the workspace start as NaN.
void backward_upload(backward *b);
mk_status backward_launch(const backward *b, mk_context *context, mk_stream stream);
// Waits, and compares with the reference.
void backward_verify(const backward *b);
// Draw (unless that is done), upload, launch and verify.
void backward_run(backward *b);
void backward_end(backward *b);

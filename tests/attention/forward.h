// Running one case on one kernel of attention_forward or attention_decode.
#pragma once

#include "attention/buffers.h"
#include "support/gpu.h"

#define FORWARD_TEST(name) KERNEL_TEST(attention_forward, name, "attention_forward")

typedef struct {
  const test_kernel *kernel;
  attention_case spec;
  attention_problem problem;
  attention_buffers buffers;
  tensor workspace;
} forward;

bool is_decode(const test_kernel *kernel);
// MLA's values are the first columns of its keys.
static inline bool is_mla(const test_kernel *kernel) {
  return kernel->info && kernel_trait(kernel->info, "head_dim", 0) > 512;
}
// Overwrites those columns, to make it so.
void put_values_in_keys(const attention_problem *p);

// All the steps below in one.
void forward_check(const test_kernel *kernel, const attention_case *c);

// Begins the case and makes its host data, which the caller may then change. False: the case is left out.
bool forward_begin(forward *f, const test_kernel *kernel, const attention_case *c);
// Uploads, and plans with the kernel forced. The workspace starts as NaN.
void forward_upload(forward *f);
// Plans again, after the descriptor was changed.
void forward_replan(forward *f);
mk_attention_decode_desc forward_decode_desc(const forward *f);
mk_status forward_launch(const forward *f, mk_context *context, mk_stream stream);
// Waits, and compares with the reference.
void forward_verify(const forward *f);
// Upload, launch and verify.
void forward_run(forward *f);
void forward_end(forward *f);

// Every element of these rows of the first sequence and head. Softcap, ALiBi and masks would change the value.
void expect_rows(const forward *f, int first, int count, double value, double lse);

// Sets of cases that both operations must pass.
void check_accuracy(const test_kernel *kernel);
void check_non_finite_inputs(const test_kernel *kernel);
void check_edge_cases(const test_kernel *kernel);
void check_execution(const test_kernel *kernel);
void check_large_cases(const test_kernel *kernel);

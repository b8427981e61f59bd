// Cases of the gated delta rule: their data, the plain recurrence in fp64, and calls on the device.
#pragma once

#include "support/execution.h"
#include "support/expected.h"

enum { MOST_SEQUENCES = 6 };

typedef enum { MILD_GATES, NO_DECAY, STRONG_GATES, WILD_GATES, SOFTPLUS_GATES, BOUNDED_GATES, GATE_KINDS } gate_kind;

typedef struct {
  int sequences, lengths[MOST_SEQUENCES]; // unless packed, all have the first length
  bool packed;
  int key_heads, group, v_dim; // 0: one head, and 64 columns
  gate_kind gates;
  bool half_gates;    // g and beta are in q's dtype
  bool repeated_keys; // three keys in all, with beta = 1
  bool unnormalized, stateless;
  layout layout;
} rule_case;

// A gate by head is [B, T, Hv, 1]. Packed tensors have a B of 1, and NaN in their rows past the last sequence.
enum { Q, K, V, G, BETA, STATE, A_LOG, DT_BIAS, DOUT, DFINAL_STATE, INPUTS };
enum { OUT, FINAL_STATE, DQ, DK, DV, DG, DBETA, DSTATE, OUTPUTS };

typedef struct {
  rule_case c;
  mk_dtype dtype;
  int starts[MOST_SEQUENCES + 1]; // of each sequence, counting the rows of all batches
  float scale, lower_bound, beta_limit;
  array inputs[INPUTS];
} rule_data;

rule_data rule_data_new(const rule_case *given, const mk_kernel_info *kernel);
void rule_data_free(rule_data *data);

// Fills OUT and FINAL_STATE, and with `gradients` all the others.
void rule_reference(const rule_data *data, bool gradients, array outputs[OUTPUTS]);
void free_arrays(array *arrays, int count);

typedef enum { FORWARD, BACKWARD, DECODE, CONV } rule_form;
rule_form form_of(const mk_kernel_info *kernel);

typedef struct {
  rule_form form;
  tensor inputs[INPUTS], outputs[OUTPUTS], starts, workspace;
  size_t workspace_bytes;
  mk_gated_delta_desc desc;
  mk_gated_delta_backward_desc backward;
} rule_call;

void rule_call_open(rule_call *call, const rule_data *data, const test_kernel *kernel);
mk_status rule_launch(const void *launched, mk_context *context, mk_stream stream);
void rule_run(const rule_call *call);
void rule_call_close(rule_call *call);

// `epsilon` is that of the numbers in which the kernel multiplies.
void expect_near(const char *name, const tensor *device, const array *wanted, double epsilon);
void expect_like_reference(const rule_call *call, const rule_data *data);

// Labels the case, and says whether to run it.
bool rule_case_begin(const char *name, const rule_case *c);
void check_rule(const char *name, rule_case c, const test_kernel *kernel);

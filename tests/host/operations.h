// Random calls of every operation, behind one interface.
#pragma once

#include "support/kernels.h"
#include "support/random.h"

enum { MERGED_STATES = 2, MOST_TENSORS = 96 };

// What a workspace bound ranges over. Other operations read these as groups, rows and depth.
typedef struct {
  int batch, queries, keys;
} sizes;

// Entry i of an index tensor is first + i * step.
typedef struct {
  int first, step;
} ramp;

// One operation's descriptors are filled, and the rest are zero. It has no pointers into itself, so it can be copied.
typedef struct {
  mk_attention_desc attention;
  mk_attention_decode_desc decode;
  mk_attention_backward_desc backward;
  mk_attention_merge_desc merge;
  mk_tensor outs[MERGED_STATES], lses[MERGED_STATES];
  mk_grouped_gemm_desc gemm;
  mk_route_desc route;
  mk_moe_desc moe;
  mk_moe_backward_desc moe_backward;
  mk_router_desc router;
  mk_indexer_desc indexer;
  mk_thd_desc thd;
  ramp ramps[MOST_TENSORS]; // in the order of tensors_of
} call;

typedef struct {
  const char *name;
  // Makes a call with no data that makes sense. All but the sizes follow from the generator alone.
  void (*draw)(call *c, rng *r, sizes n);
  mk_status (*plan)(const mk_device *device, call *c, mk_plan *plan);
  mk_status (*launch)(mk_context *context, call *c, void *workspace, size_t bytes, mk_stream stream);
  mk_status (*bound)(const mk_device *device, call *c, size_t *bytes); // NULL if it never has workspace
} operation;

enum { FORWARD, BACKWARD, DECODE, MERGE, GEMM, ROUTE, MOE, MOE_BACKWARD, ROUTER, INDEXER, THD, OPERATION_COUNT };
extern const operation operations[OPERATION_COUNT];

// Every tensor field, present or not. Returns how many there are.
int tensors_of(call *c, mk_tensor *list[MOST_TENSORS]);
// The bytes from a tensor's first element to the end of its last.
size_t span_of(const mk_tensor *t);
// Gives each present tensor memory of its own: zeros, or its ramp.
void call_allocate(call *c);
void call_free(call *c);
// Gives each present tensor an address of its own, with nothing behind it.
void call_point(call *c);

void draw_forward(call *c, rng *r, sizes n);
void draw_backward(call *c, rng *r, sizes n);
void draw_decode(call *c, rng *r, sizes n);
void draw_merge(call *c, rng *r, sizes n);
void draw_gemm(call *c, rng *r, sizes n);
void draw_route(call *c, rng *r, sizes n);
void draw_moe(call *c, rng *r, sizes n);
void draw_moe_backward(call *c, rng *r, sizes n);
void draw_router(call *c, rng *r, sizes n);
void draw_indexer(call *c, rng *r, sizes n);
void draw_thd(call *c, rng *r, sizes n);

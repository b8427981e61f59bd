// Running the indexer against an fp64 reference.
#pragma once

#include "support/kernels.h"
#include "support/tensor.h"

typedef enum { SHARED_KEYS, BATCHED, PAGED } keeping;

typedef struct {
  const char *name;
  keeping keeping;
  int sequences, queries, keys, top;
  int heads, columns, page_size;
  int spare_scores; // columns past the keys; if negative, the call asks for no lists
  int slab_queries; // that slab_bytes has room for, or 0
  bool has_ranges;  // random ones, some of them empty or out of bounds
  bool integers;    // every score is exact, and many are equal
  bool no_scales, physical;
  layout layout;
  mk_dtype dtype;
} indexer_case;

enum { Q, WEIGHTS, K, K_SCALE, PAGE_TABLE, START, END, INPUTS };

typedef struct {
  const test_kernel *kernel;
  indexer_case spec;
  array inputs[INPUTS];
  struct {
    tensor inputs[INPUTS], scores, indices, workspace;
  } device;
  size_t workspace_bytes;
  mk_indexer_desc desc;
} indexer_call;

// Keys that all queries share, and the kernel's dtype and heads.
indexer_case indexer_case_for(const test_kernel *kernel, const char *name, int queries, int keys, int top);

// Begins the case and makes its host data, which the caller may then change. False: the case is left out.
bool indexer_begin(indexer_call *call, const test_kernel *kernel, const indexer_case *c);
void indexer_upload(indexer_call *call);
mk_status indexer_launch(const void *call, mk_context *context, mk_stream stream);
// The scores against the reference, and the lists against a sort of those scores.
void indexer_verify(const indexer_call *call);
void indexer_end(indexer_call *call);

// The last four steps in one, and all five.
void indexer_finish(indexer_call *call);
void indexer_check(const test_kernel *kernel, const indexer_case *c);

// A query's keys, clamped. `query` counts through all sequences.
typedef struct {
  int start, end;
} key_range;
key_range range_of(const indexer_call *call, int query);
// Which row of k holds a sequence's key.
int row_of(const indexer_call *call, int sequence, int key);

// A case of sparse attention: its data on the host, its reference, and its call on the device.
#pragma once

#include "support/execution.h"
#include "support/expected.h"

// How a token finds its keys.
typedef enum {
  DENSE,        // k[b]
  FLAT,         // k has rank 3
  POOL,         // q is packed, and entries count through all the pages
  BY_INDEX,     // q is packed, with batch_idx
  PAGED,        // with page_table
  PACKED_PAGED, // with both
  ADDRESSINGS
} addressing;

typedef enum { SEES_ALL, CAUSAL, BY_POSITIONS } visibility;

typedef struct {
  addressing addressing;
  int batch, tokens, group, kv_heads; // a packed q has batch * tokens rows
  int pages, page_size;               // of a sequence, or of the pool
  int entries, block_size, extra_entries;
  visibility visibility;
  bool lists_by_head, lengths, sinks, lse_without_sinks, unsplit;
  bool full;        // no entry is -1
  double logit_std; // 0 means 1
  layout layout;
} sparse_case;

typedef struct {
  array k, v;   // [pages or sequences, rows, kv_heads, dim]; NaN in every row that no token sees
  array stored; // [pages, 1, 1, bytes of a page], if the cache is quantised
  array indices, lengths;
  int block_size;
} sparse_cache;

// Arrays of tokens have the batch first even where q is packed.
typedef struct {
  sparse_case c;
  mk_dtype dtype;
  mk_cache_format format;
  int head_dim, v_head_dim;
  bool v_in_k;
  array q, dout, dlse, sinks, positions, batch_idx, page_table;
  sparse_cache caches[2];
} sparse_data;

typedef enum { OUT, LSE, MAX_LOGITS, DQ, DK, DEXTRA_K, DV, DEXTRA_V, DSINKS, RESULTS } result;

static inline bool is_packed(const sparse_case *c) { return c->addressing != DENSE && c->addressing != PAGED; }

sparse_data sparse_data_new(const sparse_case *given, const mk_kernel_info *kernel);
void sparse_data_free(sparse_data *data);

// A key that a token sees.
typedef struct {
  int cache, page, row;
} listed_key;

// Gives how many there are. The caller frees *keys.
int list_keys(const sparse_data *data, int batch, int token, int kv_head, listed_key **keys);
// Results that the call lacks stay absent.
void sparse_reference(const sparse_data *data, bool backward, expected wanted[RESULTS]);

typedef struct {
  mk_sparse_attention_desc desc;
  mk_sparse_attention_backward_desc backward;
  bool is_backward;
  expected wanted[RESULTS];
  tensor results[RESULTS], inputs[24], workspace;
  int input_count;
} sparse_call;

void sparse_call_open(sparse_call *call, const sparse_data *data, const test_kernel *kernel);
launcher sparse_launch;
void sparse_verify(const sparse_call *call);
void sparse_call_close(sparse_call *call);
bool sparse_case_begin(const char *name, const sparse_case *c);
// All of those, and mk_sparse_attention_check.
void check_sparse(const char *name, sparse_case c, const test_kernel *kernel);

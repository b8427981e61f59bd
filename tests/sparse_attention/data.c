#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "sparse.h"

// Written from the formats' definitions. Offsets and strides count bytes.
typedef struct {
  const char *trait;
  mk_cache_format id;
  int codes, group, rotary_at, row_bytes, row_stride;
  int scales_at; // 0: after the page's rows
} latent_format;

static const latent_format FORMATS[] = {{"k_format=mla_v32 ", MK_CACHE_MLA_V32, 512, 128, 528, 656, 656, 512},
                                        {"k_format=mla_v4 ", MK_CACHE_MLA_V4, 448, 64, 448, 584, 576, 0},
                                        {"k_format=mla_v41 ", MK_CACHE_MLA_V41, 512, 32, 0, 528, 528, 512}};

static void put_bytes(double *to, mk_dtype dtype, double value) {
  unsigned char bytes[4];
  dtype_store(dtype, bytes, value);
  for (size_t i = 0; i < mk_dtype_bytes(dtype); i++) to[i] = bytes[i];
}

// Stores a row of k in the format, and leaves in k what that reads back as.
static void quantize_row(sparse_cache *cache, const latent_format *f, int page, int row, rng *r) {
  double *x = array_row(&cache->k, page, row, 0), *start = array_row(&cache->stored, page, 0, 0);
  double *bytes = start + row * f->row_stride;
  double *scales = f->scales_at ? bytes + f->scales_at : start + cache->k.shape[1] * f->row_stride + 8 * row;
  for (int group = 0; group < f->codes / f->group; group++) {
    const int exponent = rng_between(r, -6, -2);
    const bool is_f32 = f->id == MK_CACHE_MLA_V32;
    const double scale = (float)ldexp(is_f32 ? 1 + rng_uniform(r) : 1, exponent);
    put_bytes(scales + (is_f32 ? 4 : 1) * group, is_f32 ? MK_F32 : MK_U8, is_f32 ? scale : 127 + exponent);
    for (int column = group * f->group; column < (group + 1) * f->group; column++) {
      const double code = dtype_round(MK_E4M3, x[column] / scale);
      put_bytes(bytes + column, MK_E4M3, code);
      x[column] = dtype_round(MK_BF16, code * scale);
    }
  }
  for (int column = f->codes; column < cache->k.shape[3]; column++)
    put_bytes(bytes + f->rotary_at + 2 * (column - f->codes), MK_BF16, x[column]);
}

static array normal(mk_dtype dtype, rng *r, int n0, int n1, int n2, int n3) {
  array a = array_new(n0, n1, n2, n3);
  array_fill_normal(&a, dtype, r);
  return a;
}

static array integers(int low, int high, rng *r, int n0, int n1, int n2, int n3) {
  array a = array_new(n0, n1, n2, n3);
  for (int64_t i = 0; i < array_count(&a); i++) a.values[i] = rng_between(r, low, high);
  return a;
}

static bool has_table(const sparse_case *c) { return c->addressing == PAGED || c->addressing == PACKED_PAGED; }

static bool is_shared(const sparse_case *c, int cache) {
  return c->addressing == FLAT || c->addressing == POOL || (has_table(c) && cache == 1);
}

int list_keys(const sparse_data *data, int batch, int token, int kv_head, listed_key **keys) {
  const sparse_case *c = &data->c;
  const int sequence = data->batch_idx.values ? (int)array_row(&data->batch_idx, 0, 0, batch)[token] : batch;
  const int all = c->pages * c->page_size;
  const int last = data->positions.values    ? (int)array_row(&data->positions, 0, 0, batch)[token]
                   : c->visibility == CAUSAL ? token + all - c->tokens
                                             : all - 1;
  int count = 0;
  *keys = calloc(c->entries * data->caches[0].block_size + c->extra_entries + 1, sizeof **keys);
  for (int index = 0; index < 2 && data->caches[index].k.values; index++) {
    const sparse_cache *cache = &data->caches[index];
    const double *list = array_row(&cache->indices, batch, token, kv_head);
    const int length =
        cache->lengths.values ? (int)array_row(&cache->lengths, 0, 0, batch)[token] : (int)cache->indices.shape[3];
    for (int slot = 0; slot < length * cache->block_size; slot++) {
      const int key = (int)list[slot / cache->block_size] * cache->block_size + slot % cache->block_size;
      if (key < 0 || key >= all || (index == 0 && key > last)) continue;
      const int rows = (int)cache->k.shape[1], column = key / rows;
      const int page = is_shared(c, index) ? column
                       : has_table(c)      ? (int)array_row(&data->page_table, 0, 0, sequence)[column]
                                           : sequence;
      (*keys)[count++] = (listed_key){index, page, key % rows};
    }
  }
  return count;
}

static sparse_cache empty_cache(const sparse_data *data, int index, const latent_format *format, rng *r) {
  const sparse_case *c = &data->c;
  const bool in_pages = has_table(c) || c->addressing == POOL;
  const int rows = in_pages ? c->page_size : c->pages * c->page_size, entries = index ? c->extra_entries : c->entries;
  const int pages = !is_shared(c, index) ? (in_pages ? c->pages : 1) * c->batch : in_pages ? c->pages : 1;
  sparse_cache cache = {.k = array_new(pages, rows, c->kv_heads, data->head_dim)};
  if (!data->v_in_k) cache.v = array_new(pages, rows, c->kv_heads, data->v_head_dim);
  if (format) {
    cache.stored = array_new(pages, 1, 1, (rows * format->row_bytes + 15) / 16 * 16);
    array_fill(&cache.stored, 0xff);
  }
  cache.block_size = index || !c->block_size ? 1 : c->block_size;
  const int blocks = (c->pages * c->page_size + cache.block_size - 1) / cache.block_size;
  cache.indices = integers(0, blocks - 1, r, c->batch, c->tokens, c->lists_by_head ? c->kv_heads : 1, entries);
  for (int64_t i = 0; i < array_count(&cache.indices); i++)
    if (!c->full && (rng_one_in(r, 5) || (i < entries && c->tokens > 2))) cache.indices.values[i] = -1;
  if (c->lengths) cache.lengths = integers(0, entries, r, 1, 1, c->batch, c->tokens);
  return cache;
}

static void fill_row(array *a, listed_key key, int kv_head, mk_dtype dtype, rng *r) {
  if (a->values)
    array_fill_normal(&(array){{1, 1, 1, a->shape[3]}, array_row(a, key.page, key.row, kv_head)}, dtype, r);
}

static void fill_listed_rows(sparse_data *data, const latent_format *format, rng *r) {
  const sparse_case *c = &data->c;
  for (int list = 0; list < c->batch * c->tokens * c->kv_heads; list++) {
    listed_key *keys;
    const int kv_head = list % c->kv_heads, token = list / c->kv_heads;
    const int count = list_keys(data, token / c->tokens, token % c->tokens, kv_head, &keys);
    for (int i = 0; i < count; i++) {
      sparse_cache *cache = &data->caches[keys[i].cache];
      if (!isnan(*array_row(&cache->k, keys[i].page, keys[i].row, kv_head))) continue;
      fill_row(&cache->k, keys[i], kv_head, data->dtype, r);
      fill_row(&cache->v, keys[i], kv_head, data->dtype, r);
      if (format) quantize_row(cache, format, keys[i].page, keys[i].row, r);
    }
    free(keys);
  }
}

sparse_data sparse_data_new(const sparse_case *given, const mk_kernel_info *kernel) {
  const latent_format *format = NULL;
  for (int i = 0; i < COUNT_OF(FORMATS); i++)
    if (strstr(kernel->traits, FORMATS[i].trait)) format = &FORMATS[i];
  sparse_data data = {.c = *given, .dtype = kernel_dtype(kernel, "dtype", MK_NONE)};
  sparse_case *c = &data.c;
  data.format = format ? format->id : MK_CACHE_PLAIN, data.v_in_k = kernel_trait(kernel, "v_in_k", 0);
  data.head_dim = kernel_trait(kernel, "head_dim", 0), data.v_head_dim = kernel_trait(kernel, "v_head_dim", 0);
  if (format || !c->kv_heads) c->kv_heads = 1;

  rng r = rng_named(case_label());
  const int heads = c->group * c->kv_heads;
  data.q = normal(data.dtype, &r, c->batch, c->tokens, heads, data.head_dim);
  if (c->logit_std) array_scale(&data.q, c->logit_std), array_round(&data.q, data.dtype);
  data.dout = normal(data.dtype, &r, c->batch, c->tokens, heads, data.v_head_dim);
  data.dlse = normal(MK_F32, &r, 1, c->batch, heads, c->tokens);
  if (c->sinks) data.sinks = normal(MK_F32, &r, 1, 1, 1, heads), array_scale(&data.sinks, 2);
  if (c->visibility == BY_POSITIONS)
    data.positions = integers(-1, c->pages * c->page_size, &r, 1, 1, c->batch, c->tokens);
  if (c->addressing == BY_INDEX || c->addressing == PACKED_PAGED)
    data.batch_idx = integers(0, c->batch - 1, &r, 1, 1, c->batch, c->tokens);
  if (has_table(c)) data.page_table = integers(0, c->batch * c->pages - 1, &r, 1, 1, c->batch, c->pages);
  for (int index = 0; index < (c->extra_entries ? 2 : 1); index++)
    data.caches[index] = empty_cache(&data, index, format, &r);
  fill_listed_rows(&data, format, &r);
  return data;
}

void sparse_data_free(sparse_data *data) {
  array *own[] = {&data->q,         &data->dout,      &data->dlse,      &data->sinks,
                  &data->positions, &data->batch_idx, &data->page_table};
  for (int i = 0; i < COUNT_OF(own); i++) array_free(own[i]);
  for (sparse_cache *cache = data->caches; cache < data->caches + 2; cache++) {
    array *its[] = {&cache->k, &cache->v, &cache->stored, &cache->indices, &cache->lengths};
    for (int i = 0; i < COUNT_OF(its); i++) array_free(its[i]);
  }
}

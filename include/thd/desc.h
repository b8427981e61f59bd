/* Validating a thd descriptor. */
#pragma once

#include "../attention/desc.h"
#include "api.h"

MK_API mk_thd_desc mk_thd_desc_init(void) {
  mk_thd_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

typedef enum mki_thd_work { MKI_THD_COPY, MKI_THD_BLEND, MKI_THD_LSE, MKI_THD_INDEX } mki_thd_work;

/* Sets of the descriptor's fields. */
enum {
  MKI_THD_OUT = 1,
  MKI_THD_INPUT = 2,
  MKI_THD_ROWS = MKI_THD_OUT | MKI_THD_INPUT,
  MKI_THD_PRIOR = 4,
  MKI_THD_LSES = 8,
  MKI_THD_SEQLENS = 16,
  MKI_THD_RANKS = 32,
  MKI_THD_RANK = 64,
  MKI_THD_PART = 128,
  MKI_THD_UPDATES = 256
};

typedef struct mki_thd_rules {
  const char *name;
  mki_thd_work work;
  int32_t fields;
  mk_status (*check_shapes)(mk_thd_desc *d); /* also fills in the shapes of absent outputs */
} mki_thd_rules;

#define MKI_THD_ANY_DTYPE (MKI_REALS | MKI_DTYPE(MK_I32))

static inline int64_t mki_thd_batch(const mk_thd_desc *d) { return d->cu_seqlens.shape[0] - 1; }

/* The same, but for the size of one axis, counted from the end. */
static inline mk_tensor mki_thd_resized(const mk_tensor *tensor, int32_t from_end, int64_t size) {
  mk_tensor resized = *tensor;
  resized.shape[tensor->rank - from_end] = size;
  return mk_tensor_of(NULL, resized.dtype, resized.rank, resized.shape, NULL);
}

/* The tensor has the shape of `like` and one of these dtypes. */
static inline mk_status mki_thd_match(const char *name, const mk_tensor *tensor, const mk_tensor *like,
                                      uint32_t dtypes) {
  mk_tensor expected = *like;
  MKI_TRY(mki_check_tensor(name, tensor, dtypes, like->rank, like->rank));
  expected.dtype = tensor->dtype;
  return mki_check_like(name, tensor, &expected);
}

/* An absent output becomes `like`, with no data, which a plan accepts and a launch does not. */
static inline mk_status mki_thd_output(const char *name, mk_tensor *tensor, const mk_tensor *like, uint32_t dtypes) {
  if (mki_absent(tensor)) *tensor = mk_tensor_of(NULL, like->dtype, like->rank, like->shape, NULL);
  return mki_thd_match(name, tensor, like, dtypes);
}

/* Packed or padded, with room for this many tokens. */
static inline mk_status mki_thd_whole_lse(const char *name, const mk_tensor *lse, const mk_thd_desc *d,
                                          int64_t tokens) {
  MKI_TRY(mki_check_tensor(name, lse, MKI_DTYPE(MK_F32), 2, 3));
  if (lse->rank == 3) return mki_check_size(name, lse, 0, mki_thd_batch(d), "the number of sequences");
  return lse->shape[1] >= tokens ? MK_OK : mki_check_size(name, lse, 1, tokens, "the number of tokens, or more");
}

/* Laid out like `whole`, for the tokens of one of its `pieces`. */
static inline mk_status mki_thd_piece_lse(const char *name, const mk_tensor *lse, const mk_tensor *whole,
                                          int64_t pieces) {
  int64_t columns = mki_size_from_end(whole, 1) / pieces;
  if (whole->rank == 2) columns = mki_max(columns, lse->shape[1]);
  const mk_tensor like = mki_thd_resized(whole, 1, columns);
  return mki_thd_match(name, lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_copy_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_THD_ANY_DTYPE, 3, 4));
  const int32_t tokens = mki_size_from_end(&d->input, 3);
  const mk_tensor like = mki_thd_resized(&d->input, 3, d->op == MK_THD_READ_HALF ? tokens / 2 : tokens);
  MKI_REQUIRE(d->op != MK_THD_READ_HALF || d->part != MK_THD_WHOLE, "part is MK_THD_WHOLE; it must name a half");
  MKI_REQUIRE(!d->ranks || tokens % (2 * d->ranks) == 0,
              "input has %d tokens; they must be a multiple of 2 * ranks, %d", tokens, 2 * d->ranks);
  if (d->op == MK_THD_COPY_VALID) return mki_thd_match("out", &d->out, &like, MKI_DTYPE(like.dtype));
  return mki_thd_output("out", &d->out, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_correct_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, 0));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, 2);
}

static inline mk_status mki_thd_read_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("input_lse", &d->input_lse, d, 0));
  if (mki_present(&d->lse)) return mki_thd_piece_lse("lse", &d->lse, &d->input_lse, 2);
  const mk_tensor like = mki_thd_resized(&d->input_lse, 1, mki_size_from_end(&d->input_lse, 1) / 2);
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_correct_out_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->part == MK_THD_WHOLE ? 1 : 2;
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 3));
  const mk_tensor like = mki_thd_resized(&d->out, 3, d->out.shape[0] / pieces);
  MKI_TRY(mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype)));
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, d->out.shape[0]));
  MKI_TRY(mki_check_size("lse", &d->lse, d->lse.rank - 2, d->out.shape[1], "the number of heads"));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, pieces);
}

static inline mk_status mki_thd_correct_grad_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->first_half == MK_THD_KEEP || d->second_half == MK_THD_KEEP ? 2 : 1;
  MKI_REQUIRE(d->first_half || d->second_half, "first_half and second_half are both MK_THD_KEEP; they must differ");
  MKI_SUPPORT(d->first_half != d->second_half, "first_half and second_half are both %d; they must differ",
              (int)d->first_half);
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 4));
  const mk_tensor like = mki_thd_resized(&d->out, 3, mki_size_from_end(&d->out, 3) / pieces);
  return mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_partition_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_DTYPE(MK_I32), 1, 1));
  const long long rows = d->out.shape[0];
  MKI_REQUIRE(rows % 2 == 0, "out.shape[0] is %lld; it must be even, as a rank holds two equal chunks", rows);
  MKI_SUPPORT(rows * d->ranks <= INT32_MAX, "the batch has %lld tokens; it must have under 2^31", rows * d->ranks);
  return mki_check_unit_stride("out", &d->out);
}

/* The table that MK_THD_RING_SPANS writes and the schedule reads. */
static inline mk_status mki_check_spans(const char *name, const mk_tensor *spans, int32_t ranks, int64_t entries) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, ranks, 3, 2, entries);
  MKI_TRY(mki_thd_match(name, spans, &like, MKI_DTYPE(MK_I32)));
  for (int32_t axis = 0; axis < like.rank; axis++)
    MKI_SUPPORT(mki_stride(spans, axis) == mki_stride(&like, axis), "%s.stride[%d] is %lld; it must be contiguous",
                name, axis, (long long)spans->stride[axis]);
  return MK_OK;
}

static inline mk_status mki_thd_spans_shapes(mk_thd_desc *d) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, d->ranks, 3, 2, d->cu_seqlens.shape[0]);
  MKI_TRY(mki_thd_output("out", &d->out, &like, MKI_DTYPE(MK_I32)));
  return mki_check_spans("out", &d->out, d->ranks, d->cu_seqlens.shape[0]);
}

static inline mk_status mki_thd_accumulate_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_FLOATS, 3, 4));
  if (mki_present(&d->prior)) MKI_TRY(mki_thd_match("prior", &d->prior, &d->input, MKI_FLOATS));
  return mki_thd_output("out", &d->out, &d->input, MKI_FLOATS);
}

static inline mk_status mki_thd_fold_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_accumulate_shapes(d));
  const int32_t packed = d->input.rank == 3;
  const int64_t shape[] = {d->input.shape[0], mki_size_from_end(&d->input, 2), mki_size_from_end(&d->input, 3)};
  const mk_tensor like = mk_tensor_of(NULL, MK_F32, 3 - packed, shape + packed, NULL);
  MKI_REQUIRE(mki_present(&d->prior) == mki_present(&d->prior_lse), "prior and prior_lse must come together");
  MKI_TRY(mki_thd_match("input_lse", &d->input_lse, &like, MKI_DTYPE(MK_F32)));
  MKI_TRY(mki_check_like("prior_lse", &d->prior_lse, &like));
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline const mki_thd_rules *mki_thd_rules_of(mk_thd_op op) {
  static const mki_thd_rules rules[] = {
      {"READ_HALF", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_PART, mki_thd_copy_shapes},
      {"CORRECT_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_correct_lse_shapes},
      {"READ_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_read_lse_shapes},
      {"CORRECT_OUT", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_LSES | MKI_THD_PART, mki_thd_correct_out_shapes},
      {"CORRECT_GRAD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_UPDATES, mki_thd_correct_grad_shapes},
      {"PARTITION", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_RANKS | MKI_THD_RANK, mki_thd_partition_shapes},
      {"TO_RANK_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"TO_SEQUENCE_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"RING_SPANS", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_SEQLENS | MKI_THD_RANKS, mki_thd_spans_shapes},
      {"COPY_VALID", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_SEQLENS, mki_thd_copy_shapes},
      {"FOLD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_LSES | MKI_THD_SEQLENS, mki_thd_fold_shapes},
      {"ACCUMULATE", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_SEQLENS, mki_thd_accumulate_shapes}};
  return (size_t)op - 1 < sizeof rules / sizeof *rules ? &rules[op - 1] : NULL;
}

static inline mk_status mki_thd_check_fields(const mk_thd_desc *d, const mki_thd_rules *rules) {
#define MKI_TAKES(field, is_set, needed)                                                                               \
  MKI_REQUIRE(!(is_set) || (rules->fields & (needed)) == (needed), "MK_THD_%s takes no " #field, rules->name)
#define MKI_TAKES_TENSOR(field, needed)                                                                                \
  MKI_TRY(mki_check_optional(#field, &d->field, MKI_THD_ANY_DTYPE, 1, 4));                                             \
  MKI_TAKES(field, mki_present(&d->field), needed)
  MKI_TAKES_TENSOR(out, MKI_THD_OUT);
  MKI_TAKES_TENSOR(input, MKI_THD_INPUT);
  MKI_TAKES_TENSOR(prior, MKI_THD_PRIOR);
  MKI_TAKES_TENSOR(lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(input_lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(prior_lse, MKI_THD_PRIOR | MKI_THD_LSES);
  MKI_TAKES_TENSOR(seqlens, MKI_THD_SEQLENS);
  MKI_TAKES(ranks, d->ranks, MKI_THD_RANKS);
  MKI_TAKES(rank, d->rank, MKI_THD_RANK);
  MKI_TAKES(part, d->part, MKI_THD_PART);
  MKI_TAKES(first_half, d->first_half, MKI_THD_UPDATES);
  MKI_TAKES(second_half, d->second_half, MKI_THD_UPDATES);
#undef MKI_TAKES_TENSOR
#undef MKI_TAKES
  MKI_SUPPORT(!d->reserved, "desc sets a field that this bundle does not know");
  MKI_REQUIRE((size_t)d->part <= MK_THD_SECOND_HALF, "part is %d, which is no mk_thd_part", (int)d->part);
  MKI_REQUIRE((size_t)d->first_half <= MK_THD_COPY && (size_t)d->second_half <= MK_THD_COPY,
              "first_half and second_half are %d and %d; each must be an mk_thd_update", (int)d->first_half,
              (int)d->second_half);
  return MK_OK;
}

static inline mk_status mki_check_ranks(int32_t ranks, int32_t rank) {
  MKI_REQUIRE(ranks > 0, "ranks is %d; it must be positive", ranks);
  MKI_SUPPORT(ranks <= 1 << 20, "ranks is %d; it may be at most 2^20", ranks);
  MKI_REQUIRE(rank >= 0 && rank < ranks, "rank is %d; it must be from 0 to %d", rank, ranks - 1);
  return MK_OK;
}

static inline mk_status mki_thd_check_sequences(const mk_thd_desc *d, const mki_thd_rules *rules) {
  MKI_TRY(mki_check_indices("cu_seqlens", &d->cu_seqlens, 1, -1, ""));
  if (!mki_present(&d->cu_seqlens)) {
    MKI_REQUIRE(rules->fields & MKI_THD_PRIOR, "MK_THD_%s needs cu_seqlens", rules->name);
    MKI_REQUIRE(!mki_present(&d->seqlens), "seqlens needs cu_seqlens");
    return MK_OK;
  }
  const long long batch = mki_thd_batch(d);
  MKI_REQUIRE(batch >= 0, "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  MKI_SUPPORT(batch < 1 << 27, "there are %lld sequences; there must be fewer than 2^27", batch);
  return mki_check_indices("seqlens", &d->seqlens, 1, d->seqlens.shape[0] == batch + 1 ? -1 : batch,
                           "the number of sequences, or one more for a running sum");
}

/* Checks all but strides and data. */
static inline mk_status mki_thd_import(const mk_thd_desc *theirs, mk_thd_desc *d, const mki_thd_rules **rules) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_thd_desc, d, out, seqlens);
  *rules = mki_thd_rules_of(d->op);
  MKI_REQUIRE(*rules, "op is %d, which is no mk_thd_op", (int)d->op);
  MKI_TRY(mki_thd_check_fields(d, *rules));
  if ((*rules)->fields & MKI_THD_RANKS) MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_TRY(mki_thd_check_sequences(d, *rules));
  return (*rules)->check_shapes(d);
}

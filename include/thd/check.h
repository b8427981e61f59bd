/* The opt-in check of the promises that a thd descriptor's index tensors make. */
#pragma once

#include "host.h"

/* What the tensors have room for, and what the op needs of every entry of cu_seqlens. */
typedef struct mki_thd_limits {
  int64_t tokens, longest;
  int32_t multiple;
  bool starts_at_zero, fills_tokens;
} mki_thd_limits;

static inline mki_thd_limits mki_thd_limits_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *rows = d->op == MK_THD_READ_HALF ? &d->input : &d->out;
  const mk_tensor *lse = d->op == MK_THD_READ_SECOND_HALF_LSE ? &d->input_lse : &d->lse;
  const bool halved = mki_thd_part_of(c) != MK_THD_WHOLE || d->op == MK_THD_CORRECT_GRAD;
  mki_thd_limits limits = {INT32_MAX, INT32_MAX, 1, false, false};
  if (c->rules->fields & MKI_THD_INPUT) limits.tokens = mki_size_from_end(rows, 3);
  if (d->op == MK_THD_PARTITION) limits.tokens = d->out.shape[0] * d->ranks;
  if (lse->rank == 2) limits.tokens = mki_min(limits.tokens, lse->shape[1]);
  if (lse->rank == 3) limits.longest = lse->shape[2];
  limits.multiple = d->ranks ? 2 * d->ranks : halved ? 2 : 1;
  limits.starts_at_zero = d->ranks || !(c->rules->fields & MKI_THD_SEQLENS);
  limits.fills_tokens = d->ranks && d->op != MK_THD_RING_SPANS;
  return limits;
}

static inline mk_status mki_thd_check_lengths(const mk_thd_desc *d, const int32_t *lengths, int32_t sequence,
                                              int32_t room) {
  const bool summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  const long long base = summed ? lengths[sequence] : 0, value = lengths[sequence + summed];
  MKI_REQUIRE(value >= base && value <= base + room, "seqlens[%d] is %lld; it must be from %lld to %lld",
              sequence + summed, value, base, base + room);
  return MK_OK;
}

static inline mk_status mki_thd_check_indices(const mki_thd_call *c, const int32_t *starts, const int32_t *lengths) {
  const mki_thd_limits limits = mki_thd_limits_of(c);
  const int32_t batch = (int32_t)mki_thd_batch(&c->desc);
  MKI_REQUIRE(starts[0] == 0 || (starts[0] > 0 && !limits.starts_at_zero), "cu_seqlens[0] is %d; it must %s", starts[0],
              limits.starts_at_zero ? "be 0" : "not be negative");
  for (int32_t entry = 1; entry <= batch; entry++) {
    const int32_t start = starts[entry - 1], end = starts[entry];
    MKI_REQUIRE(end >= start, "cu_seqlens[%d] is %d; it must not be below the entry before it, %d", entry, end, start);
    MKI_REQUIRE(end % limits.multiple == 0, "cu_seqlens[%d] is %d; it must be a multiple of %d", entry, end,
                limits.multiple);
    MKI_REQUIRE(end <= limits.tokens, "cu_seqlens[%d] is %d, which is past the %lld tokens", entry, end,
                (long long)limits.tokens);
    MKI_REQUIRE(end - start <= limits.longest, "cu_seqlens[%d] ends a sequence of %d tokens; the LSE has room for %lld",
                entry, end - start, (long long)limits.longest);
    if (lengths) MKI_TRY(mki_thd_check_lengths(&c->desc, lengths, entry - 1, end - start));
  }
  MKI_REQUIRE(!limits.fills_tokens || starts[batch] == limits.tokens,
              "cu_seqlens[%d] is %d; it must be the number of tokens, %lld", batch, starts[batch],
              (long long)limits.tokens);
  return MK_OK;
}

MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream) {
  mki_thd_call call;
  int32_t *starts = NULL, *lengths = NULL;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  memset(&call, 0, sizeof call);
  MKI_TRY(mki_thd_import(desc, &call.desc, &call.rules));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_enter(context, &pushed));
  mk_status status = mki_read_back(context, &call.desc.cu_seqlens, stream, &starts);
  if (status == MK_OK) status = mki_read_back(context, &call.desc.seqlens, stream, &lengths);
  if (status == MK_OK && starts) status = mki_thd_check_indices(&call, starts, lengths);
  free(starts);
  free(lengths);
  return mki_leave(context, pushed, status);
}

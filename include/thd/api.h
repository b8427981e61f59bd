/* Moving and merging the rows of packed sequences, for context parallelism.
 * Over W ranks, a sequence is padded and cut into 2W equal chunks. Rank r holds chunk r, which is its first half, and
 * then chunk 2W - 1 - r, its second half. */
#pragma once

#include "../core/api.h"

/* What mk_thd does. There are T tokens, B sequences and H heads.
 * A tensor of rows is [T, H, D] or, where X is shown, optionally [X, T, H, D].
 * An LSE is f32: packed [H, S >= T] or padded [B, H, S]. A half LSE has at least S / 2 columns; padded, exactly. */
typedef enum mk_thd_op {
  /* These take one rank's own cu_seqlens, and leave alone the rows that follow the last sequence. */
  MK_THD_READ_HALF = 1,               /* out [X, T / 2, H, D] = the half of input [X, T, H, D] that `part` names */
  MK_THD_CORRECT_SECOND_HALF_LSE = 2, /* second halves of lse = logaddexp(themselves, the half LSE input_lse) */
  MK_THD_READ_SECOND_HALF_LSE = 3,    /* the half LSE lse = the second halves of input_lse, and zeros */
  MK_THD_CORRECT_OUT = 4,  /* `part` of out += input * exp(input_lse - lse); the inputs hold only that part */
  MK_THD_CORRECT_GRAD = 5, /* input is added or copied to the halves of out [X, T, H, D] */

  /* These take the cu_seqlens of the whole batch, and ranks. */
  MK_THD_PARTITION = 6,         /* out, i32 [T / W] = the row of the batch for each row of `rank` */
  MK_THD_TO_RANK_ORDER = 7,     /* out = the rows of input [X, T, H, D] that rank 0 holds, then those of rank 1, ... */
  MK_THD_TO_SEQUENCE_ORDER = 8, /* the reverse */
  MK_THD_RING_SPANS = 9,        /* out, i32 [W, 3, 2, B + 1] = for each rank and part, its cu_seqlens and seqlens */

  /* These read only the rows of input [X, T, H, D] that attention uses when given this cu_seqlens and seqlens. */
  MK_THD_COPY_VALID = 10, /* those rows of out = input */
  MK_THD_FOLD = 11,       /* (out, lse) = (prior, prior_lse) merged with (input, input_lse); each LSE is [X, H, T] */
  MK_THD_ACCUMULATE = 12  /* out = prior + input */
} mk_thd_op;

/* Which rows of each of a rank's sequences are meant. */
typedef enum mk_thd_part {
  MK_THD_WHOLE = 0,      /* both chunks */
  MK_THD_FIRST_HALF = 1, /* chunk r */
  MK_THD_SECOND_HALF = 2 /* chunk 2W - 1 - r */
} mk_thd_part;

/* What MK_THD_CORRECT_GRAD does to one half of out. */
typedef enum mk_thd_update {
  MK_THD_KEEP = 0, /* nothing */
  MK_THD_ADD = 1,  /* out += input */
  MK_THD_COPY = 2  /* out = input */
} mk_thd_update;

/* One operation on packed rows. Whatever the op does not take stays zero. */
typedef struct mk_thd_desc {
  uint32_t size; /* of this struct */
  mk_thd_op op;  /* what to do, which also gives the tensors' shapes */

  mk_tensor out;       /* the rows or indices that it writes */
  mk_tensor input;     /* the rows that it reads */
  mk_tensor prior;     /* optional; the result of earlier steps, which may be out itself */
  mk_tensor lse;       /* the LSE that goes with out */
  mk_tensor input_lse; /* the LSE that goes with input */
  mk_tensor prior_lse; /* comes with prior, and may be lse itself */

  mk_tensor cu_seqlens; /* i32 [B + 1]: the row at which each sequence starts; fold and accumulate can do without */
  mk_tensor seqlens; /* optional; i32 [B]: how many of each sequence's rows are in use, or their running sum [B + 1] */

  int32_t ranks;             /* W */
  int32_t rank;              /* for MK_THD_PARTITION; from 0 to W - 1 */
  mk_thd_part part;          /* for MK_THD_READ_HALF and MK_THD_CORRECT_OUT */
  mk_thd_update first_half;  /* for MK_THD_CORRECT_GRAD; if MK_THD_KEEP, input holds only second halves */
  mk_thd_update second_half; /* likewise; the two must differ */
  int32_t reserved;          /* must be 0 */
} mk_thd_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_thd_desc mk_thd_desc_init(void);

/* Says whether and how mk_thd would run. Needs no GPU and no data pointers. The plan's outputs are those of out and lse
 * that the op writes; one that the op does not also read may be absent, except for MK_THD_PARTITION. */
MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan);

/* Puts the op on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream);

// Valid calls to start from, and a check on how a changed one is refused.
#pragma once

#include <string.h>

#include "support/kernels.h"

// 2 sequences, 1000 queries, 3000 keys, 8 heads over 2, in bf16 and with no data.
mk_attention_desc dense_call(int head_dim);
// 3 sequences of 500 queries and 700 keys in all.
mk_attention_desc packed_call(int head_dim);

mk_status plan_on(int compute_capability, const mk_attention_desc *desc, mk_plan *plan);
// The kernel that a call gets. A refusal ends the test.
const mk_kernel_info *chosen_on(mk_device device, const mk_attention_desc *desc);

// The call gives this status, and mk_last_error() contains `text`.
#define EXPECT_REFUSAL(call, status, text)                                                                             \
  do {                                                                                                                 \
    mk_status got = (call);                                                                                            \
    cr_expect(got == (status) && strstr(mk_last_error(), text), "expected %s with \"%s\", but got %s: %s",             \
              mk_status_name(status), text, mk_status_name(got), got == MK_OK ? "" : mk_last_error());                 \
  } while (0)

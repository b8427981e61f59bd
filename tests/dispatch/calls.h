// Valid calls to start from.
#pragma once

#include "support/refusal.h"

// 2 sequences, 1000 queries, 3000 keys, 8 heads over 2, in bf16 and with no data.
mk_attention_desc dense_call(int head_dim);
// 3 sequences of 500 queries and 700 keys in all.
mk_attention_desc packed_call(int head_dim);

mk_status plan_on(int compute_capability, const mk_attention_desc *desc, mk_plan *plan);
// The kernel that a call gets. A refusal ends the test.
const mk_kernel_info *chosen_on(mk_device device, const mk_attention_desc *desc);

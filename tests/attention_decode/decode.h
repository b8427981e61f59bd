// What the decode tests share.
#pragma once

#include "attention/forward.h"

#define DECODE_TEST(name) KERNEL_TEST(attention_decode, name, "attention_decode")

// One sequence, with its length on the device, and four heads that share a key head.
static inline attention_case decode_case(const test_kernel *kernel, const char *name, int queries, int keys) {
  attention_case c = attention_case_for(kernel->info, queries, keys);
  c.name = name;
  c.heads = 4;
  c.k.storage = DENSE_USED;
  c.causal = true;
  return c;
}

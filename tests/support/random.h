// Seeded random numbers (SplitMix64): the same on every machine.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t state;
} rng;

// Seeds from a name, so that a case's data do not depend on the cases before it. $MOONKILN_TEST_SEED is mixed in.
rng rng_named(const char *name);
uint64_t rng_next(rng *r);
// Both ends included.
int rng_between(rng *r, int low, int high);
bool rng_one_in(rng *r, int n);
// In [0, 1).
double rng_uniform(rng *r);
// Mean 0, variance 1, nearly normal.
double rng_normal(rng *r);

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define RNG_PICK(r, array) ((array)[rng_between(r, 0, COUNT_OF(array) - 1)])

#include "support/random.h"

#include <math.h>
#include <stdlib.h>

static void absorb(rng *r, const char *text) {
  for (; text && *text; text++) r->state = rng_next(r) ^ (unsigned char)*text;
}

rng rng_named(const char *name) {
  rng r = {0};
  absorb(&r, getenv("MOONKILN_TEST_SEED"));
  absorb(&r, name);
  return r;
}

uint64_t rng_next(rng *r) {
  uint64_t bits = r->state += 0x9e3779b97f4a7c15u;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

int rng_between(rng *r, int low, int high) { return low + (int)(rng_next(r) % (uint64_t)(high - low + 1)); }

bool rng_one_in(rng *r, int n) { return rng_between(r, 1, n) == 1; }

double rng_uniform(rng *r) { return (double)(rng_next(r) >> 11) * 0x1p-53; }

// The sum of four uniform numbers: several times faster than a true normal, and filling inputs is much of a test.
double rng_normal(rng *r) {
  uint64_t bits = rng_next(r);
  uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
  return ((double)sum - 2 * 0xffff) * (sqrt(3) / 0x10000);
}

#include "faults/planted.h"

#include <string.h>

#include "faults/child.h"

int planted;
static const mutant *subject;
static void (*check)(const test_kernel *kernel);

TestSuite(planted, .init = use_hopper_with_no_seed);

void plant_in(const mutant *m, void (*case_to_run)(const test_kernel *kernel)) {
  subject = m;
  check = case_to_run;
}

static bool passes(int fault) {
  planted = fault;
  case_exit_on_failure();
  const char *name = subject->install();
  int index = 0;
  while (strcmp(mk_kernel_at(index)->name, name) != 0) index++;
  check(&(test_kernel){mk_kernel_at(index), test_context(), .emulated = true});
  return case_count() > 0;
}

void expect_fault(const char *name, int fault, const char *complaint) {
  expect_outcome(name, passes, fault, complaint);
}

// One test process runs many cases, since starting a GPU context is slow. The running case has a label, which every
// failure, crash and time-out prints.
#pragma once

#include <criterion/criterion.h>
#include <stdbool.h>

// Labels the next case and restarts the time-out. Returns false if the case should be left out: its label does not
// contain $MOONKILN_TEST_CASE, or this kernel has already failed often enough to tell the story.
bool case_begin(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Names the kernel in the labels that follow.
void case_set_kernel(const char *name);
// Fails the test, which goes on.
void case_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
// For a process that a test has forked, whose failure is not the test's: it prints the cause, and exits.
void case_exit_on_failure(void);
const char *case_label(void);
int case_count(void);
bool case_any_failed(void);

#define case_expect(condition, ...) ((condition) ? (void)0 : case_fail(__VA_ARGS__))

// Fails the test and ends it.
#define case_assert(condition, ...)                                                                                    \
  do {                                                                                                                 \
    if (!(condition)) {                                                                                                \
      case_fail(__VA_ARGS__);                                                                                          \
      criterion_abort_test();                                                                                          \
    }                                                                                                                  \
  } while (0)

#include "support/case.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILURES_PER_KERNEL = 4, GPU_SECONDS = 90, EMULATED_SECONDS = 120 };

static char label[1024];
static const char *kernel_name;
static int cases, kernel_failures;
static bool any_failed, exits_on_failure;

// Cases free and allocate megabytes, and by default the sanitizer takes fresh pages for each.
const char *__asan_default_options(void) { // NOLINT(bugprone-reserved-identifier)
  return "quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1";
}

static void print_in_signal(const char *text) {
  if (write(STDERR_FILENO, text, strlen(text)) < 0) _exit(EXIT_FAILURE);
}

static void report_and_die(int number) {
  print_in_signal(number == SIGALRM ? "timed out in: " : "crashed in: ");
  print_in_signal(label);
  print_in_signal("\n");
  raise(number);
}

// Leaves alone any handler that a sanitizer or the emulator has installed.
static void watch_signal(int number) {
  struct sigaction current, ours = {.sa_handler = report_and_die, .sa_flags = SA_RESETHAND};
  if (sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_DFL) sigaction(number, &ours, NULL);
}

static unsigned seconds_allowed(void) {
  const char *given = getenv("MOONKILN_TEST_TIMEOUT");
  if (given) return (unsigned)strtoul(given, NULL, 10);
  return getenv("MOONKILN_EMULATE") ? EMULATED_SECONDS : GPU_SECONDS;
}

bool case_begin(const char *format, ...) {
  int used = kernel_name ? snprintf(label, sizeof label, "%s: ", kernel_name) : 0;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(label + used, sizeof label - used, format, arguments);
  va_end(arguments);

  watch_signal(SIGALRM);
  watch_signal(SIGABRT);
  watch_signal(SIGSEGV);
  alarm(seconds_allowed());

  const char *wanted = getenv("MOONKILN_TEST_CASE");
  if (kernel_failures >= FAILURES_PER_KERNEL || (wanted && !strstr(label, wanted))) return false;
  if (getenv("MOONKILN_TEST_TRACE")) fprintf(stderr, "%s\n", label);
  cases++;
  return true;
}

void case_set_kernel(const char *name) {
  kernel_name = name;
  kernel_failures = 0;
}

void case_fail(const char *format, ...) {
  char cause[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  if (exits_on_failure) {
    fprintf(stderr, "%s\n%s\n", label, cause);
    _exit(EXIT_FAILURE);
  }
  any_failed = true;
  kernel_failures += kernel_name != NULL;
  cr_expect_fail("%s\n%s", label, cause);
}

void case_exit_on_failure(void) { exits_on_failure = true; }
const char *case_label(void) { return label; }
int case_count(void) { return cases; }
bool case_any_failed(void) { return any_failed; }

#include "faults/child.h"

#include <criterion/criterion.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SECONDS_ALLOWED = 120 };

static bool matches(const char *text, const char *pattern) {
  regex_t regex;
  cr_assert_eq(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB), 0);
  const bool found = regexec(&regex, text, 0, NULL, 0) == 0;
  regfree(&regex);
  return found;
}

void expect_outcome(const char *name, bool (*work)(int index), int index, const char *complaint) {
  FILE *log = tmpfile();
  cr_assert(log);
  const pid_t child = fork();
  cr_assert_geq(child, 0);
  if (child == 0) {
    alarm(SECONDS_ALLOWED);
    dup2(fileno(log), STDERR_FILENO);
    _exit(work(index) ? 0 : 1);
  }
  int status = 0;
  cr_assert_eq(waitpid(child, &status, 0), child);

  char said[4096] = "";
  rewind(log);
  said[fread(said, 1, sizeof said - 1, log)] = 0;
  fclose(log);
  if (complaint)
    cr_expect(status != 0 && matches(said, complaint), "%s: expected \"%s\", got status %d and:\n%s", name, complaint,
              status, said);
  else
    cr_expect(status == 0 && !*said, "%s: expected success, got status %d and:\n%s", name, status, said);
}

void use_hopper_with_no_seed(void) {
  setenv("MOONKILN_EMULATE", "sm_90a", 1);
  unsetenv("MOONKILN_EMULATE_SEED");
}

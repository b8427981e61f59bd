#include "faults/child.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SECONDS_ALLOWED = 120 };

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
    cr_expect(status != 0 && strstr(said, complaint), "%s: expected \"%s\", got status %d and:\n%s", name, complaint,
              status, said);
  else
    cr_expect(status == 0 && !*said, "%s: expected success, got status %d and:\n%s", name, status, said);
}

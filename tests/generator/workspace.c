#include "workspace.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char workspace[] = "/tmp/moonkiln test-XXXXXX";

void enter_workspace(void) {
  static char root[PATH_MAX], path[1 << 16];
  cr_assert(getcwd(root, sizeof root));
  snprintf(path, sizeof path, "%s/build:%s", root, getenv("PATH"));
  cr_assert(mkdtemp(workspace) && chdir(workspace) == 0);
  setenv("ROOT", root, 1);
  setenv("PATH", path, 1);
  snprintf(path, sizeof path, "%s/.cache", workspace);
  setenv("MOONKILN_CACHE", path, 1);
  setenv("WORKSPACE", workspace, 1);
}

void leave_workspace(void) { run(0, "cd / && rm -rf \"$WORKSPACE\""); }

void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "wb");
  cr_assert(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", path);
}

void fake_nvcc(const char *commands) {
  char script[512];
  snprintf(script, sizeof script,
           "#!/bin/sh\n[ \"$1\" != --version ] || exec echo \"$FAKE_VERSION\"\n"
           "%s\nfor last; do :; done\necho an image >\"$last\"\n",
           commands);
  write_file("fake nvcc", script);
  run(0, "chmod +x 'fake nvcc'");
  setenv("NVCC", "./fake nvcc", 1);
}

const char *run(int status, const char *command) {
  static char script[4096], output[1 << 16];
  snprintf(script, sizeof script, "exec 2>&1; %s", command);
  FILE *shell = popen(script, "r");
  cr_assert(shell);
  output[fread(output, 1, sizeof output - 1, shell)] = '\0';
  int result = pclose(shell);
  cr_assert(WIFEXITED(result) && WEXITSTATUS(result) == status, "`%s` gave status %d, not %d:\n%s", command,
            WEXITSTATUS(result), status, output);
  return output;
}

const char *run_and_find(int status, const char *command, const char *text) {
  const char *output = run(status, command);
  cr_assert(strstr(output, text), "`%s` did not print `%s`, but:\n%s", command, text, output);
  return output;
}

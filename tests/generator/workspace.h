/* Each test runs shell commands in an empty folder of its own, whose path holds a space.
   There `moonkiln` is on the PATH, and $ROOT is the checkout. */
#ifndef TESTS_GENERATOR_WORKSPACE_H
#define TESTS_GENERATOR_WORKSPACE_H

#include <criterion/criterion.h>

#define WORKSPACE_SUITE(name) TestSuite(name, .init = enter_workspace, .fini = leave_workspace, .timeout = 120)
#define COUNT(array) (sizeof(array) / sizeof(array)[0])

/* Flags for a bundle of one small kernel, to be followed by the head dim. */
#define GENERATE "moonkiln generate --op attention_forward --arch sm_90a --dtype bf16 --head-dim "

void enter_workspace(void);
void leave_workspace(void);
void write_file(const char *path, const char *text);
/* Stands in for nvcc: runs these commands, then writes an "image" to its last argument. */
void fake_nvcc(const char *commands);

/* Fails the test unless the command ends with this status. Returns all that it printed. */
const char *run(int status, const char *command);
/* As run(), and the output must hold this text. */
const char *run_and_find(int status, const char *command, const char *text);

#endif

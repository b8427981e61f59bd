/* Takes the place of libgit2 in a GPU kit. Criterion uses that library only to show how two values
   differ, and it would bring 8 MB of network and cipher libraries along. This prints both values. */
#include <stddef.h>
#include <stdio.h>

int git_libgit2_init(void) { return 1; }

int git_libgit2_shutdown(void) { return 0; }

/* The options and callbacks that follow these arguments go unused. */
int git_diff_buffers(const char *before, size_t before_size, const char *before_name, const char *after,
                     size_t after_size) {
  (void)before_name;
  (void)fprintf(stderr, "- %.*s\n+ %.*s\n", (int)before_size, before, (int)after_size, after);
  return 0;
}

/* Takes the place of libgit2 in a GPU kit. Criterion uses that library only to show how two values
   differ, and it would bring 8 MB of network and cipher libraries along. This shows both whole. */
#include <git2.h>

int git_libgit2_init(void) { return 1; }

int git_libgit2_shutdown(void) { return 0; }

int git_diff_buffers(const void *old_buffer, size_t old_len, const char *old_as_path, const void *new_buffer,
                     size_t new_len, const char *new_as_path, const git_diff_options *options, git_diff_file_cb file_cb,
                     git_diff_binary_cb binary_cb, git_diff_hunk_cb hunk_cb, git_diff_line_cb line_cb, void *payload) {
  (void)old_as_path, (void)new_as_path, (void)options, (void)file_cb, (void)binary_cb, (void)hunk_cb;
  const git_diff_line removed = {.origin = GIT_DIFF_LINE_DELETION, .content = old_buffer, .content_len = old_len};
  const git_diff_line added = {.origin = GIT_DIFF_LINE_ADDITION, .content = new_buffer, .content_len = new_len};
  const int status = line_cb(NULL, NULL, &removed, payload);
  return status ? status : line_cb(NULL, NULL, &added, payload);
}

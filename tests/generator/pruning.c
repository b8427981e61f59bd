#include "workspace.h"

#include <stdio.h>

WORKSPACE_SUITE(pruning);

static const char PROGRAM[] = "#define MOONKILN_IMPLEMENTATION\n#include \"moonkiln.h\"\n"
                              "int main(void) {\n"
                              "  for (int i = 0; i < mk_kernel_count(); i++) puts(mk_kernel_at(i)->name);\n"
                              "  return 0;\n"
                              "}\n";

/* Each line of `entries` has the tags of its entry in a comment. */
static const char ENTRIES[] = "{ op = 'attention_forward', head_dim = 64, dtype = 'bf16', arch = 90 }, -- "
                              "ATTENTION_FORWARD HEAD_DIM_64 BF16 SM_90A\n"
                              "{ op = 'attention_forward', head_dim = 128, dtype = 'f16', mask = true, arch = 80 }, -- "
                              "ATTENTION_FORWARD HEAD_DIM_128 F16 SM_80\n"
                              "{ op = 'attention_backward', head_dim = 128, dtype = 'f16', arch = 90 }, -- "
                              "ATTENTION_BACKWARD HEAD_DIM_128 F16 SM_90A\n"
                              "{ op = 'attention_decode', head_dim = 64, kv_dtype = 'e4m3', arch = 90 }, -- "
                              "ATTENTION_DECODE HEAD_DIM_64 BF16 E4M3 SM_90A\n"
                              "{ op = 'thd', arch = 'portable' }, -- THD PORTABLE\n";

static void generate_all(const char *flags) {
  char command[256];
  write_file("entries", ENTRIES);
  write_file("app.c", PROGRAM);
  fake_nvcc("");
  snprintf(command, sizeof command,
           "echo \"return { kernels = {\n$(cat entries)\n} }\" >m.lua && moonkiln generate m.lua -o all %s", flags);
  run(0, command);
}

/* Writes `macros`, and what a manifest without those tags gives: the `expected` kernels, and `expected_tags`. */
static void leave_out(const char *tags) {
  char command[768];
  snprintf(command, sizeof command,
           "printf ' -DMOONKILN_NO_%%s' %s >macros && printf '%%s\\n' %s | grep -vwFf - entries >kept &&"
           "sed 's/.*-- //' kept | tr ' ' '\\n' | sort -u >expected_tags &&"
           "echo \"return { kernels = {\n$(cat kept)\n} }\" >kept.lua &&"
           "moonkiln list kept.lua | tail -n +2 | cut -d' ' -f1 | sort >expected",
           tags, tags);
  run(0, command);
}

Test(pruning, leaves_what_a_smaller_manifest_would_give) {
  static const char *const choices[] = {"ATTENTION_FORWARD",
                                        "ATTENTION_BACKWARD THD",
                                        "BF16",
                                        "F16",
                                        "E4M3",
                                        "HEAD_DIM_64",
                                        "SM_90A",
                                        "SM_80 PORTABLE ATTENTION_DECODE"};
  generate_all("");
  run(0, "mkdir empty && touch empty/moonkiln_emulator.h");
  for (size_t index = 0; index < COUNT(choices); index++) {
    leave_out(choices[index]);
    run(0, "cc -E $(cat macros) -DMOONKILN_SEPARATE_KERNELS -Iall app.c | sed -n 's/^ *{{\"\\([^\"]\\+\\)\".*/\\1/p' |"
           "sort | diff expected -");
    run(0, "cc -E -dM $(cat macros) all/moonkiln.h | sed -n 's/#define MK_HAS_\\(.*\\) 1/\\1/p' | sort | diff "
           "expected_tags -");
    run(0, "printf '#include \"%s\"\\n' all/kernels/*.cuh | cc -E $(cat macros) -DMOONKILN_EMULATOR -Iempty - |"
           "sed -n 's/^MK_STAND_IN(mk_\\(.*\\),.*/\\1/p' | sort | diff expected -");
  }
}

Test(pruning, costs_no_bytes_and_may_leave_nothing) {
  generate_all("--embed");
  leave_out("SM_90A");
  run(0, "cc -std=c99 -Wall -Wextra -pedantic -Werror $(cat macros) -Iall app.c -ldl -lm && ./a.out | sort | diff "
         "expected -");
  run(0, "test $(grep -ao 'an image' a.out | wc -l) -eq $(wc -l <expected)");
  cr_expect_str_empty(run(0, "cc -std=c99 -Wall -Wextra -pedantic -Werror -DMOONKILN_NO_BF16 -DMOONKILN_NO_F16 "
                             "-DMOONKILN_NO_THD -Iall app.c -ldl -lm && ./a.out"));
}

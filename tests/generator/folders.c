/* What generating does to a folder, and what `check` says about one. */
#include "workspace.h"

WORKSPACE_SUITE(folders);

Test(folders, keep_the_timestamps_of_unchanged_files) {
  run(0, GENERATE "64 -o out && find out -type f -exec touch -d 2001-01-01 {} +");
  cr_expect_str_empty(run(0, GENERATE "64 -o out >log && find out -type f -newermt 2002-01-01"));
  run(0, GENERATE "64,128 -o out");
  run(0, "find out/kernels -name '*d64*' ! -newermt 2002-01-01 | grep .");
}

Test(folders, lose_only_what_was_generated_and_is_no_longer_needed) {
  run(0, GENERATE "64,128 -o out && echo mine | tee out/notes >out/kernels/own.cuh");
  run(0, GENERATE "64 -o out && moonkiln check out && rm out/notes out/kernels/own.cuh");
  run(0, GENERATE "64 -o expected && diff -r expected out");
}

Test(folders, never_have_a_foreign_file_replaced) {
  run(0, "mkdir a b c && echo mine | tee a/moonkiln.h b/kernels >c/moonkiln.json");
  run_and_find(2, GENERATE "64 -o a", "a/moonkiln.h: error: is in the way");
  run_and_find(2, GENERATE "64 -o b", "b/kernels: error: is in the way");
  run_and_find(2, GENERATE "64 -o c", "not a bundle's record");
  run_and_find(2, GENERATE "64 -o a/moonkiln.h", "cannot create this folder");
  cr_expect_str_eq(run(0, "find a b c -mindepth 1 -exec cat {} +"), "mine\nmine\nmine\n");
}

Test(folders, keep_edits_to_generated_files) {
  run(0, GENERATE "64,128 -o out && for file in out/moonkiln.h out/kernels/*d128*; do echo mine >$file; done");
  run_and_find(0, GENERATE "64 -o out", "that version is now out/moonkiln.h.edited");
  run(0, "echo again >out/moonkiln.h && " GENERATE "64 -o out && moonkiln check out");
  cr_expect_str_eq(run(0, "cat out/moonkiln.h.edited out/moonkiln.h.edited2"), "mine\nagain\n");
  run(0, "grep -x mine out/kernels/*d128*");
}

Test(folders, regenerate_from_their_own_manifest) {
  run(0, GENERATE "64 --prefix llm -o out && cp -a out before");
  run(0, "cd out && moonkiln generate manifest.lua -o . && diff -r . ../before");
  run(0, "sed -i 's/= 64/= 80/; $a -- my comment' out/manifest.lua && cp out/manifest.lua mine");
  run_and_find(1, "moonkiln check out", "out/moonkiln.h: stale");
  run(0, "moonkiln generate out/manifest.lua -o out && moonkiln check out && ls out/kernels/*d80*");
  run_and_find(2, GENERATE "64 -o out", "manifest.lua: error: is in the way");
  run(0, "cmp mine out/manifest.lua");
}

Test(folders, are_untouched_when_the_disk_fills) {
  run(0, GENERATE "64 -o out && cp -a out before");
  run_and_find(2, "ulimit -f 8 && " GENERATE "128 -o out", "nothing was changed");
  run_and_find(2, "ulimit -f 8 && " GENERATE "128 -o new/folder", "nothing was changed");
  run(0, "diff -r before out && test ! -e new");
}

Test(folders, take_writers_one_at_a_time) {
  run(0, "for dim in 64 80 96 128; do " GENERATE "$dim -o out || touch failed & done; wait; test ! -e failed");
  run(0, "moonkiln generate out/manifest.lua -o expected && diff -r expected out");
}

Test(folders, are_checked_for_edited_and_missing_files) {
  run(0, GENERATE "64 -o out");
  run_and_find(0, "moonkiln check out", "up to date");
  run(0, "echo >>out/moonkiln.h && rm out/kernels/ptx.cuh");
  cr_expect_str_eq(run(1, "moonkiln check out"), "out/kernels/ptx.cuh: missing\nout/moonkiln.h: edited\n");
  run_and_find(1, "echo nonsense >out/manifest.lua && moonkiln check out", "manifest.lua: unusable");
}

Test(folders, from_an_older_generator_are_stale) {
  run(0, GENERATE "64 -o out && new=$(sha256sum <out/moonkiln.h | cut -c-64) && echo old >out/moonkiln.h &&"
                  "sed -i \"s/$new/$(sha256sum <out/moonkiln.h | cut -c-64)/\" out/moonkiln.json");
  run(0, "sed -i 's/\"generator\":\"[^\"]*/\"generator\":\"0.0.1/' out/moonkiln.json");
  run_and_find(1, "moonkiln check out", "out/moonkiln.h: stale: written by moonkiln \"0.0.1\"");
  run(0, GENERATE "64 -o out && moonkiln check out && test ! -e out/moonkiln.h.edited");
}

Test(folders, with_an_unusable_record_are_refused) {
  run(0, GENERATE "64 -o out && cp out/moonkiln.json record");
  run(0, "sed 's/\"format\":1/\"format\":2/' record >out/moonkiln.json");
  run_and_find(2, GENERATE "64 -o out", "use a newer one");
  run(0, "cp out/moonkiln.h outside.h && sed 's|\"moonkiln.h\"|\"../outside.h\"|' record >out/moonkiln.json");
  run_and_find(2, GENERATE "64 -o out", "damaged");
  run(0, "test -e outside.h");
}

Test(folders, with_a_value_of_any_wrong_type_in_the_record_are_refused) {
  static const char *const edits[] = {
      "s/\"images\":{/\"images\":5,\"x\":{/",     "s/\"images\":{/&\"x\":null,/",
      "s/\"bytes\":[0-9]*/\"bytes\":\"9\"/",      "s/\"registers\":[0-9]*/\"registers\":1.5/",
      "s/\"form\":\"embedded\"/\"form\":[]/",     "s/\"generator\":\"[^\"]*\"/\"generator\":{}/",
      "s/\"inputs\":\"[^\"]*\"/\"inputs\":true/", "s/\"files\":{/\"files\":null,\"x\":{/",
      "s/\"format\":1/&,\"toolkit\":\"new\"/",    "1!d; s/.*/7/",
  };
  fake_nvcc("");
  run(0, GENERATE "128 --embed -o out && cp out/moonkiln.json record");
  for (size_t index = 0; index < COUNT(edits); index++) {
    write_file("edit", edits[index]);
    run_and_find(2, "sed -f edit record >out/moonkiln.json && moonkiln list out", "damaged");
    run_and_find(2, "moonkiln check out", "damaged");
  }
}

Test(folders, whose_line_ends_git_converted_are_up_to_date) {
  write_file("tuning.json", "{ \"format\": 1,\r\n\"results\": [] }\r\n");
  run(0, GENERATE "64,128 --tuning tuning.json -o out && cp -a out plain");
  run(0, "find out -type f -exec sed -i 's/$/\\r/' {} + && cp -a out before && moonkiln check out");
  run(0, "moonkiln generate out/manifest.lua -o out && diff -r before out");
  run(0, "moonkiln generate out/manifest.lua -o again && diff -r plain again");
  run(0, GENERATE "64 -o out && " GENERATE "64 -o plain && diff -r --strip-trailing-cr plain out");
  run_and_find(1, "echo >>out/moonkiln.h && moonkiln check out", "moonkiln.h: edited");
}

Test(folders, are_untouched_when_memory_runs_out) {
  run(0, GENERATE "64 -o out && cp -a out before");
  run(0, "for kilobytes in 1000 1500 2000 3000; do (ulimit -d $kilobytes;"
         "moonkiln generate \"$ROOT/templates/default.lua\" -o out 2>text); [ $? = 2 ] && grep memory text || exit 1; "
         "done");
  run(0, "diff -r before out");
}

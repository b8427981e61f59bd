# shellcheck shell=sh
# These tests hold today's product to what 0.1.0 promised. The folder 0.1.0/ is that release's output: never edit it.
. tests/examples/common.sh

# Moves to a copy of that folder, with an installed moonkiln on the PATH.
enter_release() {
  enter_examples
  cp -R "$project/tests/released/0.1.0" ..
  cp device_memory.h ../0.1.0
  cd ../0.1.0 || exit 1
}

# silently COMMAND...: it succeeds, with no note or warning.
silently() {
  "$@" >"$scratch/output" 2>"$scratch/notes" && [ ! -s "$scratch/notes" ] && return 0
  cat "$scratch/output" "$scratch/notes" >&2
  echo "failed, or left a note: $*" >&2
  return 1
}

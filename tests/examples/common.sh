# shellcheck shell=sh
# Shared by these tests, which start in the project's root and then work outside it, as a user would.
. tests/vendoring/expect.sh
project=$PWD

# Moves to a copy of examples/ whose path has a space, with an installed moonkiln on the PATH.
enter_examples() {
  scratch=$(mktemp -d "${TMPDIR:-/tmp}/moonkiln examples.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  PREFIX="$scratch/prefix" ninja install >/dev/null
  cp -R examples "$scratch"
  cd "$scratch/examples" || exit 1
  export PATH="$scratch/prefix/bin:$PATH" MOONKILN_CACHE="$scratch/cache"
}

# quietly COMMAND...: shows the output only if it fails.
quietly() {
  "$@" >"$scratch/output" 2>&1 && return 0
  cat "$scratch/output" >&2
  echo "failed: $*" >&2
  return 1
}

# prints PATTERN COMMAND...: whatever its status, some line of the command's output matches.
prints() {
  pattern=$1
  shift
  "$@" >"$scratch/output" 2>&1 || true
  printed "$pattern"
}

# printed PATTERN: the same, for the last output of `prints` or `quietly`.
printed() {
  grep -q -- "$1" "$scratch/output" && return 0
  cat "$scratch/output" >&2
  echo "no line above is like: $1" >&2
  return 1
}

# emulated_program BUNDLE SOURCE PROGRAM [FLAG...]: quicker than tests/emulator/compile, as the library is built.
emulated_program() {
  export LD_LIBRARY_PATH="$project/build/emulator" MOONKILN_EMULATE=sm_90a
  bundle=$1 source=$2 program=$3
  shift 3
  ${CXX:-c++} -std=c++17 -w -fno-strict-aliasing -DMOONKILN_EMULATOR -I"$project/tests/emulator" -I"$bundle" \
    -x c++ "$source" -x none "$@" "$project/build/emulator/libcuda.so.1" -ldl -o "$program"
}

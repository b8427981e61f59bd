# shellcheck shell=sh
# Shared by the vendoring tests, which start in the project's root and then work outside it.

project=$PWD
# shellcheck disable=SC2034 # used by the scripts that source this
STRICT="-O1 -Wall -Wextra -pedantic -Werror"

# Moves to an empty folder, with a space in its name, that holds only what a user would write.
enter_scratch_folder() {
  scratch=$(mktemp -d "${TMPDIR:-/tmp}/vendored tree.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cp examples/*.[ch] tests/vendoring/two_bundles.c.txt "$scratch"
  cd "$scratch" || exit 1
  mv two_bundles.c.txt two_bundles.c
}

# generate FOLDER FLAGS...
generate() {
  folder=$1
  shift
  "$project/build/moonkiln" generate --op attention_forward --dtype bf16 "$@" -o "$folder" >/dev/null
}

# The default manifest has no head dim 80.
generate_d80() {
  generate "$@" --head-dim 80 --arch portable,sm_90a
}

generate_decode() {
  "$project/build/moonkiln" generate --op attention_decode --head-dim 128 --arch portable "$@" -o decode >/dev/null
}

generate_experts() {
  "$project/build/moonkiln" generate --op grouped_gemm --dtype bf16 "$@" -o experts >/dev/null
}

# Both hold the kernel for head dim 16, so any symbol that the prefix misses will clash.
generate_prefixed_pair() {
  generate one --prefix one_ --head-dim 16 --arch portable --tile-m 64 --tile-n 32
  generate two --prefix two_ --head-dim 16,32 --arch portable --tile-m 64 --tile-n 32
}

# as_part NAME HEAD_DIM COMPILER...: compiles the example against the bundle NAME, as the function NAME_main.
as_part() {
  name=$1 head_dim=$2
  shift 2
  "$@" -I"$name" -DHEAD_DIM="$head_dim" -Dmain="${name}_main" -c attention.c -o "$name.o"
}

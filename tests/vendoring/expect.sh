# shellcheck shell=sh

# The programs are built for Hopper.
skip_without_hopper() {
  [ "$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null)" != 9.0 ] || return 0
  echo "needs a Hopper GPU"
  exit 77
}

skip_without_nvcc() {
  ! command -v "${NVCC:-nvcc}" >/dev/null || return 0
  echo "needs nvcc"
  exit 77
}

# expect PROGRAM PATTERN...: the program succeeds, and some line of its output matches each pattern.
expect() {
  program=$1
  shift
  if ! output=$(timeout 120 "$program" 2>&1); then
    printf '%s\n%s failed\n' "$output" "$program" >&2
    return 1
  fi
  for pattern in "$@"; do
    if ! printf '%s\n' "$output" | grep -q -- "$pattern"; then
      printf '%s\n%s printed no line like: %s\n' "$output" "$program" "$pattern" >&2
      return 1
    fi
  done
  echo "$program: as expected"
}

expect_right_answer() {
  expect "$@" '^checked [0-9]* values: 0 wrong$'
}

expect_both_bundles() {
  expect "$1" 'has 1 more' '^checked 19200 values: 0 wrong$' '^checked 38400 values: 0 wrong$'
}

expect_fallback_from_wgmma() {
  expect_right_answer "$1" '^plan: .*_d80_.*_mma_' 'left out a better kernel: .*_wgmma_'
}

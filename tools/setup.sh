# shellcheck shell=sh
# Sourced by the tools, from the project's root: installs what is missing, and says so first.

GENERATOR_PACKAGES="gcc libc6-dev ninja-build pkg-config lua5.4 liblua5.4-dev lua-argparse lua-dkjson
  lua-filesystem lua-filesystem-dev libmd-dev"

say() {
  printf '%s\n' "$*" >&2
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    say "That needs root, and there is no sudo here. As root, run: $*"
    return 1
  fi
}

# need_packages NAME...: Debian or Ubuntu packages.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu; assuming that the equivalents of these are installed: $*"
    return 0
  fi
  # A package that another provides, as pkgconf does pkg-config, counts as installed.
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides} \n' | grep '^installed' | tr ',\n' '  ')
  missing=
  for package in "$@"; do
    case $installed in
      *" $package "*) ;;
      *) missing="$missing $package" ;;
    esac
  done
  [ -n "$missing" ] || return 0
  say "Installing with apt-get:$missing"
  as_root apt-get -qq update || say "Could not refresh the package lists; trying with those at hand."
  # shellcheck disable=SC2086 # one word for each package
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing >/dev/null
}

# build_generator PACKAGE...: builds build/moonkiln and build/script, with these packages besides.
build_generator() {
  # shellcheck disable=SC2086 # one word for each package
  need_packages $GENERATOR_PACKAGES "$@"
  ninja ${MOONKILN_JOBS:+-j "$MOONKILN_JOBS"} build/moonkiln build/script
}

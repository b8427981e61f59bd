# shellcheck shell=sh
# Sourced by the tools, from the project's root: installs what is missing, and says so first.

tools_home="${XDG_CACHE_HOME:-$HOME/.cache}/moonkiln"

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

# in_turn COMMAND...: scripts run side by side, but installers cannot.
in_turn() {
  mkdir -p "$tools_home"
  (flock 9 && "$@") 9>"$tools_home/lock"
}

install_packages() {
  as_root apt-get -qq update || say "Could not refresh the package lists; trying with those at hand."
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "$@" >/dev/null
}

# install_conda INSTALLER PACKAGES: into $environment, unless another script just has.
install_conda() {
  [ ! -e "$environment/complete" ] || return 0
  say "Installing from conda-forge into $environment: $2"
  rm -rf "$environment"
  if ! log=$(echo "$2" | xargs "$1" create -y -p "$environment" --override-channels -c conda-forge 2>&1); then
    say "$log"
    return 1
  fi
  touch "$environment/complete"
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
  # shellcheck disable=SC2086 # one word for each package
  in_turn install_packages $missing
}

# need_conda PURPOSE PACKAGES: what Debian has no build of. Puts an environment that all checkouts share on the PATH.
# With no installer it ends the script, with the status that tools/test counts as a skip.
need_conda() {
  environment="$tools_home/$1-$(echo "$2" | cksum | cut -d' ' -f1)"
  PATH="$environment/bin:$PATH"
  [ ! -e "$environment/complete" ] || return 0
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    say "This needs micromamba, mamba or conda, to install from conda-forge: $2"
    exit 77
  fi
  in_turn install_conda "$installer" "$2" || exit 2
}

# need_python: CPU builds of the frameworks, for the tests of the bindings.
need_python() {
  need_conda python "python=3.12 pytorch=2.10=cpu_generic* jaxlib=0.10=cpu* jax=0.10 transformers=5.17
    pytest=9 pytest-xdist pip python-build hatchling"
}

# build_generator PACKAGE...: builds build/moonkiln and build/script, with these packages besides.
build_generator() {
  # shellcheck disable=SC2046 # one word for each package
  need_packages $(cat tools/build/packages.txt) "$@"
  ninja ${MOONKILN_JOBS:+-j "$MOONKILN_JOBS"} build/moonkiln build/script
}

# Set-up that the scripts share. Source it; it moves to the repository's root.
set -euo pipefail
CALLER=$PWD CALLER_PATH=$PATH SCRIPT=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD=build
CHECKOUT=$PWD
VENV=$PWD/build/venv
# $VENV is installed without bytecode, and compiling PyTorch's takes each process ten seconds.
export PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$PWD/build/pycache

FASHION_MNIST=/usr/share/datasets/fashion-mnist

# The reference cases, in the folder beside the repository. Those of delayed scaling expect it to
# saturate, so they are taken from saturating/, where they ask for that.
GOLDEN_CASES=(../shared/golden/{block_*,quantize_*,linear_[!d]*,saturating/*,experts/*,loss/*})

# Prints the script's opening comment, and exits.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$SCRIPT" >&2
  exit 2
}

# Usage: stage NAME COMMAND...
# Runs the command, and prints how long it took. If $STAGE_TIMES names a file, that gets the line too.
stage() {
  local began=$SECONDS
  "${@:2}"
  printf '%-16s %4d s\n' "$1" $((SECONDS - began)) | tee -a "${STAGE_TIMES:-/dev/null}"
}

die() {
  echo "$1" >&2
  exit 1
}

source scripts/toolchain.sh

# Succeeds if $VENV has the packages of every requirements file.
is_python_environment_whole() {
  local file
  for file in python/requirements*.txt; do
    cmp -s "$file" "$VENV/${file##*/}" || return
  done
}

# Gives pip's arguments to $VENV, unless that is already whole.
install_python_packages() {
  install_packages dict-devil python3-dev python3-venv
  is_python_environment_whole && return
  [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
  "$VENV/bin/pip" install -q --disable-pip-version-check --no-compile "$@"
}

# Makes $VENV, with PyTorch and the tools that check Python.
make_python_environment() {
  install_python_packages -r python/requirements.txt
  install_python_packages --no-deps -r python/requirements-no-deps.txt
  # .ci/run waits for requirements.txt, so that is copied last.
  cp -u python/requirements-no-deps.txt python/requirements.txt "$VENV"
}

# Makes a bare repository whose branch main holds the working tree.
snapshot() {
  local git=(git --git-dir "$1" --work-tree "$CHECKOUT")
  git init -q --bare -b main "$1"
  "${git[@]}" add --all
  "${git[@]}" -c user.name=f8c -c user.email= -c commit.gpgsign=false commit -qm Snapshot
}

# Sets ccache up for $BUILD.
share_objects() {
  # These let it work with precompiled headers.
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  # Paths inside the build tree then count as relative, so one tree finds another's objects.
  export CCACHE_BASEDIR=$PWD/$BUILD
}

# Configures $BUILD with the given CMake arguments. Every script compiles with the same flags, so
# that none rebuilds what another has built.
configure() {
  share_objects
  check_tree_toolchain
  cmake -S . -B "$BUILD" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DCMAKE_{EXE,MODULE,SHARED}_LINKER_FLAGS="$LINKER_FLAGS" \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "$@"
}

# Builds the given targets, or all.
build() {
  ninja -C "$BUILD" -j "$(nproc)" "$@"
}

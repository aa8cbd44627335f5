#!/usr/bin/env bash
# Runs the linters, with warnings as errors. With --fix, first formats the sources.
source "$(dirname "$0")/common.sh"

set_up_build_tools
set_up_torch
# mypy and the binding need torch and its Python.
environment=$(torch_environment '3\.[0-9]+')
pip_install "$environment" 'clang-format==23.*' 'clang-tidy==23.*' 'ruff==0.17.*' 'mypy==2.5.*' pybind11
PATH=$environment/bin:$PATH

sources() { git ls-files --cached --others --exclude-standard "$@"; }

if [[ ${1:-} == --fix ]]; then
  sources '*.cpp' '*.h' | xargs clang-format -i
  ruff check --quiet --fix-only
  ruff format --quiet
fi
sources '*.cpp' '*.h' | xargs clang-format --dry-run --Werror
if git grep -n '#include "hooks/' -- profiler python tools/command tools/gpu_check bench | grep -v hooks/face.h; then
  die "outside hooks/, include only hooks/face.h"
fi
ruff check --quiet
ruff format --quiet --check
mypy --cache-dir "$cache/mypy"

# clang cannot read GCC's precompiled header. A unit for each target reads LibTorch's headers once.
configure build/lint --preset release -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 \
  -DFLOPWATCH_BUILD_EXAMPLES=ON -DFLOPWATCH_BUILD_PYTHON=ON -DPython_EXECUTABLE="$environment/bin/python"

# A unit that passed is not checked again until it, a header, the checks or a tool changes.
export passed=$cache/tidy-passed
mkdir -p "$passed"
context=$({
  sources '*.h' '*.inc' '*.clang-tidy' '*CMakeLists.txt' | xargs cat
  clang-tidy --version
  grep 'Using torch' build/lint/configure.log
} | sha256sum)
export context
tidy() {
  local parts stamp output
  mapfile -t parts < <(sed -n 's/^#include "\(.*\.cpp\)"$/\1/p' "$1")
  stamp=$passed/$(cat - "${parts[@]:-$1}" <<<"$context" | sha256sum | cut -d' ' -f1)
  [[ -e $stamp ]] && return
  output=$(clang-tidy --quiet -p build/lint "$1" 2>&1) && touch "$stamp" && return
  echo "$output"
  return 1
}
export -f tidy
# The tests' units lie in the build folder, and take the tests' settings from there.
cp tests/.clang-tidy build/lint/tests/
cp tests/simulator/.clang-tidy build/lint/tests/simulator/
# shellcheck disable=SC2016
sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/lint/compile_commands.json | sort -u |
  xargs -d '\n' -n 1 -P "$CMAKE_BUILD_PARALLEL_LEVEL" bash -c 'tidy "$1"' tidy
say "the linters found nothing"

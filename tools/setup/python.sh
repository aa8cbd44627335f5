#!/usr/bin/env bash
# Installs the Python package into environments of its own, and runs something there.
#
#   python.sh test            the tests, on Python 3.11 and on the newest from 3.12 on
#   python.sh overhead        the benchmark, on the same two
#   python.sh torch-versions  the tests, on the oldest supported torch and on the newest
source "$(dirname "$0")/common.sh"

# install_package ENVIRONMENT wheel|sdist
install_package() {
  local python=$1/bin/python pip=(--quiet --disable-pip-version-check --no-deps)
  set_up_test_tools "$1"
  say "installing flopwatch from a new $2 into $1"
  rm -rf build/dist
  if [[ $2 == wheel ]]; then
    "$python" -m pip wheel "${pip[@]}" --wheel-dir build/dist . "--config-settings=build-dir=build/$(basename "$1")"
  else
    "$python" -m build --sdist --outdir build/dist >build/sdist.log 2>&1 || die "$(cat build/sdist.log)"
  fi
  "$python" -m pip install "${pip[@]}" --force-reinstall --no-cache-dir build/dist/*
}

# Module calls are found through sys.monitoring from Python 3.12 on, and through hooks before.
# on_both_pythons ARGUMENTS...: the older Python is also given those in $only_on_older.
on_both_pythons() {
  local recent older
  recent=$(torch_environment '3\.(1[2-9]|[2-9][0-9])')
  older=$(torch_environment '3\.11')
  [[ -n $recent || -n $older ]] || die "this needs Python 3.11 or later"
  if [[ -n $recent ]]; then
    install_package "$recent" wheel
    "$recent/bin/python" "$@"
  fi
  if [[ -n $older ]]; then
    install_package "$older" sdist
    "$older/bin/python" "$@" "${only_on_older[@]}"
  fi
  if [[ -z $recent || -z $older ]]; then
    say "found only one of Python 3.11 and Python 3.12 or later, so the other did not run"
    [[ -z ${CI:-} ]]
  fi
}

# test_on_torch NAME PYTHON_VERSIONS REQUIREMENTS...
test_on_torch() {
  local folder=$cache/$1 python
  read -r _ python < <(pythons | grep -E "^$2 ") || die "found no Python for $3"
  make_environment "$python" "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --upgrade "${@:3}"
  install_package "$folder" wheel
  "$folder/bin/python" "${pytest[@]}"
}

set_up_build_tools
mkdir -p build
# A file's tests share their fixtures, so they stay in one worker.
pytest=(-m pytest --quiet --numprocesses 2 --dist loadfile)
only_on_older=()
case ${1:-} in
  test)
    only_on_older=(-m 'not slow')
    on_both_pythons "${pytest[@]}"
    ;;
  overhead) on_both_pythons bench/overhead.py ;;
  torch-versions)
    test_on_torch torch-oldest '3\.1[0-3]' 'torch==2.8.*'
    test_on_torch torch-newest '3\.[0-9]+' torch torchvision
    ;;
  *) die "usage: $0 test|overhead|torch-versions" ;;
esac

#!/usr/bin/env bash
# Installs what is missing and builds the given targets, or all, in build/release.
source "$(dirname "$0")/common.sh"

set_up_build_tools
set_up_torch
configure build/release --preset release
cmake --build build/release --target "${@:-all}"

#!/usr/bin/env bash
# Installs what is missing and builds the given targets, or all, with the preset in $PRESET.
source "$(dirname "$0")/common.sh"

set_up_build_tools
set_up_torch
preset=${PRESET:-release}
configure "build/$preset" --preset "$preset"
cmake --build "build/$preset" --target "${@:-all}"

// An AOTInductor package calls its kernels directly, so only a saved count can tell its work.
#pragma once

#include <string_view>

#include "flopwatch/module_scope.h"

namespace flopwatch::detail {

/// From now on, a package that runs in a step outside the scope of a count makes that incomplete.
void watch_for_packages();

/// Enters the scope of the count with that name if there is one, and else a region.
ScopeToken enter_named(std::string_view name) noexcept;
/// Ends either, or the scope of a module, as `recorder::exit_unprobed` does.
void exit_any(const ScopeToken& token) noexcept;

}  // namespace flopwatch::detail

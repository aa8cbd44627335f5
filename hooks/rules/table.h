// All the built-in rules, by op name.
#pragma once

#include "hooks/rules/rule.h"

namespace flopwatch::detail {

/// The rule for a product, or the entry of a watched op; null if there is neither.
const Rule* find_rule(std::string_view op);
/// Whether an overload has the arguments that `find_rule`'s answer expects.
bool fits(const Rule& rule, const c10::FunctionSchema& schema);
const Rule* find_elementwise_rule(std::string_view op);

}  // namespace flopwatch::detail

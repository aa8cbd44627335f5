#include "hooks/rules/table.h"

#include <algorithm>
#include <unordered_map>

namespace flopwatch::detail {
namespace {

using Index = std::unordered_map<std::string_view, const Rule*>;

// Never destroyed: ops may run while the process exits.
const Index& index_of(std::initializer_list<std::span<const Rule>> families) {
  auto* index = new Index;
  for (const auto family : families) {
    for (const Rule& rule : family) index->emplace(rule.op, &rule);
  }
  return *index;
}

const Rule* find_in(const Index& index, std::string_view op) {
  const auto found = index.find(op);
  return found == index.end() ? nullptr : found->second;
}

std::string_view base_name_of(std::string_view op) { return op.substr(op.rfind(':') + 1); }

// SageAttention has an op for each accumulator and each fusion, and one rule serves them all.
std::string_view family_of(std::string_view name) {
  constexpr std::string_view kSage = "qk_int8_sv_";
  return name.starts_with(kSage) ? kSage : name;
}

}  // namespace

const Rule* find_rule(std::string_view op) {
  static const Index& index = index_of(
      {matrix_rules(), convolution_rules(), attention_rules(), recurrent_rules(), watched_ops()});
  const Rule* rule = find_in(index, op);
  return rule || op.starts_with("aten::") ? rule : find_in(index, family_of(base_name_of(op)));
}

bool fits(const Rule& rule, const c10::FunctionSchema& schema) {
  return rule.telltale.empty() ||
         std::ranges::any_of(schema.arguments(), [&](const c10::Argument& argument) {
           return argument.name().ends_with(rule.telltale);
         });
}

const Rule* find_elementwise_rule(std::string_view op) {
  static const Index& index = index_of({elementwise_rules()});
  return find_in(index, op);
}

}  // namespace flopwatch::detail

#include "hooks/counted_call.h"

#include <ATen/Parallel.h>
#include <absl/strings/str_cat.h>

#include "hooks/recorder.h"

namespace flopwatch {
namespace detail {
namespace {

thread_local int hidden_here = 0;
std::atomic<int> hidden_anywhere = 0;

// A counted op may hand parts of its work to the intra-op thread pool.
bool is_hidden() {
  return hidden_here > 0 ||
         (hidden_anywhere.load(std::memory_order_relaxed) > 0 && at::in_parallel_region());
}

bool is_traced(const c10::IValue& value) {
  if (value.isTensor()) return is_fake(value.toTensor());
  if (value.isTensorList()) return std::ranges::any_of(value.toListRef(), is_traced);
  return value.isSymInt() || value.isSymFloat();
}

bool needs_gradient(Values inputs) {
  return std::ranges::any_of(inputs, [](const c10::IValue& input) {
    return input.isTensor() && input.toTensor().requires_grad();
  });
}

Charge charge_for(const Product& product, Values inputs) {
  Charge charge{.work = product.work, .needs_gradient = needs_gradient(inputs)};
  for (const at::Tensor* operand : product.operands)
    charge.operands.push_back(address_of(*operand));
  return charge;
}

}  // namespace

HideProducts::HideProducts() {
  if (hidden_here++ == 0) hidden_anywhere.fetch_add(1, std::memory_order_relaxed);
}

HideProducts::~HideProducts() {
  if (--hidden_here == 0) hidden_anywhere.fetch_sub(1, std::memory_order_relaxed);
}

std::string current_error() noexcept {
  try {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "unknown error";
  }
}

bool is_countable(Values inputs) noexcept {
  const auto settings = recorder::settings();
  if (!settings || is_hidden()) return false;
  return settings->count_fake || std::ranges::none_of(inputs, is_traced);
}

void run_counted(const c10::FunctionSchema& schema, const Rule& rule, Values inputs,
                 absl::FunctionRef<void()> run) {
  absl::InlinedVector<Charge, 1> charges;
  std::optional<std::string> failure;
  try {
    const bool skip_masked = recorder::settings().value_or(recorder::Settings{}).skip_masked;
    for (const Product& product : rule.count(OpCall(schema, inputs, skip_masked))) {
      charges.push_back(charge_for(product, inputs));
    }
  } catch (...) {
    failure = current_error();
  }
  if (!failure && charges.empty()) {
    run();
    return;
  }
  if (!failure && charges.front().work.kind != Kind::elementwise) {
    recorder::prepare(charges.front(), inputs);
  }
  {
    const HideProducts inside;
    run();
  }
  if (failure) {
    recorder::note_uncounted(schema.name());
    recorder::warn("uncounted", absl::StrCat(schema.name(), " is not counted: ", *failure));
  } else {
    recorder::commit(charges);
  }
}

void run_counted(const c10::FunctionSchema& schema, const CustomRule& rule, Values inputs,
                 absl::FunctionRef<Values()> run) {
  const c10::SmallVector<c10::IValue, 8> kept(inputs.begin(), inputs.end());
  Charge charge{.work = {}, .needs_gradient = needs_gradient(inputs)};
  // A weight usually follows the activation that it is applied to.
  for (const c10::IValue& input : kept) {
    if (!input.isTensor()) continue;
    charge.operands.push_back(address_of(input.toTensor()));
  }
  if (charge.operands.size() > 1) std::swap(charge.operands[0], charge.operands[1]);
  recorder::prepare(charge, kept);

  const HideProducts inside;  // Also whatever the rule runs.
  const Values outputs = run();
  try {
    charge.work = rule(kept, outputs);
    TORCH_CHECK(charge.work.flops >= 0, "it returned a negative count");
  } catch (...) {
    note_failed_rule(schema.name(), current_error());
    return;
  }
  recorder::commit({&charge, 1});
}

void run_watched(const c10::FunctionSchema& schema, absl::FunctionRef<void()> run) {
  const uint64_t before = recorder::accounted_on_this_thread();
  run();
  if (recorder::accounted_on_this_thread() == before) recorder::note_uncounted(schema.name());
}

void note_failed_rule(const std::string& name, const std::string& reason) noexcept {
  recorder::note_uncounted(name);
  recorder::warn("rule_failed", absl::StrCat("the rule for ", name, " failed: ", reason));
}

}  // namespace detail

void add_flops(const Work& work) noexcept {
  if (!detail::is_countable({})) return;
  if (work.flops < 0) {
    detail::recorder::warn("rule_failed", "add_flops was given a negative count, and ignored it");
    return;
  }
  const detail::Charge charge{work};
  if (work.kind != Kind::elementwise) detail::recorder::prepare(charge, {});
  detail::recorder::commit({&charge, 1});
}

void add_flops(int64_t flops) noexcept { add_flops(Work{flops}); }

}  // namespace flopwatch

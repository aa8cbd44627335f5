#include "hooks/coverage/survey.h"

#include <ATen/record_function.h>
#include <absl/container/flat_hash_set.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "hooks/coverage/names.h"
#include "hooks/coverage/written_out.h"
#include "hooks/dispatch/counted_call.h"
#include "hooks/dispatch/thread_callback.h"
#include "hooks/modules/scripts.h"
#include "hooks/own_time.h"

namespace flopwatch::detail {
namespace {

constexpr std::string_view kMultiplyAndSum = "aten::mul + aten::sum";

struct Survey {
  WrittenOut written_out;
  // A place in the program is known by the eight ops that lead to it, with a byte for each.
  uint64_t place = 0;
  absl::flat_hash_set<uint64_t> examined;
  absl::flat_hash_set<uint64_t> unexamined;
  absl::flat_hash_set<uint64_t> with_products;
  int open_scripts = 0;
  bool has_script_ended = false;
};

Survey& this_survey() {
  thread_local Survey own;
  return own;
}

struct SurveyedCall final : at::ObserverContext {
  uint64_t accounted_before = ThreadState::as_it_is().accounted();
};

// Without its tensors, only the mode tells that an op is tried out on fakes.
bool is_real_work(const at::RecordFunction& function) {
  using c10::impl::TorchDispatchModeKey, c10::impl::TorchDispatchModeTLS;
  return is_countable(function.inputs()) &&
         (open_settings().count_fake ||
          !TorchDispatchModeTLS::get_mode(TorchDispatchModeKey::FAKE).has_value());
}

// A replay or a capture stands for each run of its graph, so what it flags is seen in every step.
void flag_surveyed(std::string_view op) {
  recorder::note_uncounted(op, !open_settings().is_replay && !is_thread_capturing());
}

// An executor names the graph that it has run only once the script's record has ended.
void examine_last_script() {
  this_survey().has_script_ended = false;
  NodeKinds hidden;
  if (const auto graph = torch::jit::lastExecutedOptimizedGraph())
    find_hidden_products(*graph, hidden);
  for (const std::string& kind : hidden) flag_surveyed(kind);
}

// Returns whether the op's end matters.
bool begin_aten_op(Survey& own, std::string_view op, const at::RecordFunction& function) {
  own.place = (own.place << 8U) | (std::hash<std::string_view>()(op) & 0xFFU);
  const WrittenOut::Part part = WrittenOut::part_of(op);
  if (part == WrittenOut::Part::none || is_in_plain_backward() || !is_real_work(function))
    return false;
  const bool is_telling = part == WrittenOut::Part::sum || part == WrittenOut::Part::softmax;
  if (function.inputs().empty()) {
    if (is_telling && !own.examined.contains(own.place)) own.unexamined.insert(own.place);
    if (own.with_products.contains(own.place)) flag_surveyed(kMultiplyAndSum);
    return false;
  }
  if (is_telling && own.examined.insert(own.place).second) own.unexamined.erase(own.place);
  const bool is_found = own.written_out.begin(part, function.inputs());
  if (is_found && part == WrittenOut::Part::sum) {
    own.with_products.insert(own.place);
    flag_surveyed(kMultiplyAndSum);
  }
  if (is_found && part == WrittenOut::Part::product && open_settings().masking != Masking::dense) {
    recorder::warn(
        {Code::causal_ignored,
         "causal does not apply to attention that runs as two products and a softmax, so "
         "all its pairs count, masked or not; it needs a fused kernel or flex attention"});
  }
  return is_found && part == WrittenOut::Part::multiply;
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  const OwnTime own_time;
  Survey& own = this_survey();
  if (own.has_script_ended) examine_last_script();
  std::string_view name = function.name();
  bool is_followed = false;
  if (function.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION) {
    is_followed = is_real_work(function);
    own.open_scripts += is_followed ? 1 : 0;
  } else if (name.starts_with("aten::")) {
    is_followed = begin_aten_op(own, name, function);
  } else {
    is_followed = name.find("::") != std::string_view::npos && may_hide_products(name) &&
                  function.operator_name() && is_real_work(function);
  }
  return is_followed ? std::make_unique<SurveyedCall>() : nullptr;
}

void on_end(const at::RecordFunction& function, at::ObserverContext* context) {
  const auto* call = static_cast<const SurveyedCall*>(context);
  if (!call) return;
  const std::string_view name = function.name();
  if (function.scope() == at::RecordScope::TORCHSCRIPT_FUNCTION) {
    this_survey().has_script_ended = --this_survey().open_scripts == 0;
  } else if (name.starts_with("aten::")) {
    this_survey().written_out.end_multiply(function.outputs());
  } else if (call->accounted_before == ThreadState::as_it_is().accounted() && !is_harmless(name)) {
    flag_surveyed(name);
  }
}

// Handing an op's tensors to a callback costs several times as much as the callback alone.
void begin_survey(bool needs_tensors) {
  this_survey().written_out = {};
  this_survey().place = 0;
  this_survey().open_scripts = 0;
  add_thread_callback(
      at::RecordFunctionCallback(on_start, on_end)
          .needsInputs(needs_tensors)
          .needsOutputs(needs_tensors)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::TORCHSCRIPT_FUNCTION}));
}

}  // namespace

void survey() { begin_survey(/*needs_tensors=*/!this_survey().unexamined.empty()); }

void survey_afresh() {
  this_survey() = {};
  begin_survey(/*needs_tensors=*/true);
}

bool is_surveying() {
  const Track* track = this_thread().track();
  return track && track->on_join;
}

void finish_survey() {
  if (this_survey().has_script_ended) examine_last_script();
}

}  // namespace flopwatch::detail

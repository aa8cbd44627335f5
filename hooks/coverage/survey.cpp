#include "hooks/coverage/survey.h"

#include <ATen/record_function.h>

#include "hooks/coverage/names.h"
#include "hooks/dispatch/counted_call.h"
#include "hooks/dispatch/thread_callback.h"
#include "hooks/rules/table.h"

namespace flopwatch::detail {
namespace {

struct Call final : at::ObserverContext {
  uint64_t accounted_before = thread_state.accounted;
};

bool is_suspect(const at::RecordFunction& function) {
  const std::string_view name = function.name();
  return name.find("::") != std::string_view::npos && may_hide_products(name) &&
         function.operator_name() && !is_harmless(name);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  return is_suspect(function) && is_countable(function.inputs()) ? std::make_unique<Call>()
                                                                 : nullptr;
}

void on_end(const at::RecordFunction& function, at::ObserverContext* context) {
  const auto* call = static_cast<const Call*>(context);
  if (call && call->accounted_before == thread_state.accounted) {
    recorder::note_uncounted(function.name(), /*is_surveyed=*/true);
  }
}

}  // namespace

void survey_composite_ops() {
  add_thread_callback(at::RecordFunctionCallback(on_start, on_end)
                          .needsInputs(true)
                          .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace flopwatch::detail

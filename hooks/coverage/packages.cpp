#include "hooks/coverage/packages.h"

#include <ATen/record_function.h>

#include "hooks/graphs/graph_scope.h"

namespace flopwatch::detail {
namespace {

// The step of a token whose depth is a place in `open_counts`.
constexpr uint64_t kOfCount = UINT64_MAX;

thread_local std::vector<std::unique_ptr<GraphScope>> open_counts;

std::unique_ptr<at::ObserverContext> on_user_scope(const at::RecordFunction& function) {
  constexpr std::string_view kRunner = "AOTIModelContainerRunner::";
  std::string_view name = function.name();
  if (!name.starts_with(kRunner)) return nullptr;
  name.remove_prefix(kRunner.size());
  if ((name.ends_with("run") || name.starts_with("run_with")) && is_countable()) {
    recorder::append(tape::Unseen{
        "an AOTInductor package ran, which hides its ops; attach_count can supply them"});
    recorder::vouch();
  }
  return nullptr;
}

}  // namespace

// Ops are not in this scope of records, and pay nothing. The callback is global, since a thread
// that runs only a package would never come to add one of its own.
void watch_for_packages() {
  [[maybe_unused]] static const at::CallbackHandle handle = at::addGlobalCallback(
      at::RecordFunctionCallback(on_user_scope).scopes({at::RecordScope::USER_SCOPE}));
}

ScopeToken enter_named(std::string_view name) noexcept {
  const ThreadState& thread = this_thread();
  const auto count = thread.track() ? thread.recording().modules().count_named(name) : std::nullopt;
  if (!count) return recorder::enter_region(name);
  open_counts.push_back(
      std::make_unique<GraphScope>(count->call, std::array<const void*, 1>{count->call.get()}));
  open_counts.back()->finish_on(count->gpu);
  return {kOfCount, open_counts.size()};
}

void exit_any(const ScopeToken& token) noexcept {
  if (token.step != kOfCount) recorder::exit_unprobed(token);
  while (token.step == kOfCount && open_counts.size() >= token.depth) open_counts.pop_back();
}

}  // namespace flopwatch::detail

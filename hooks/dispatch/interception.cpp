#include "hooks/dispatch/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>
#include <map>

#include "hooks/dispatch/treatment.h"
#include "hooks/dispatch/typed_kernels.h"
#include "hooks/own_time.h"
#include "hooks/rules/table.h"

namespace flopwatch {
namespace detail {
namespace {

std::atomic<uint64_t> rules_registered = 0;

class CountingKernel final : public c10::OperatorKernel {
 public:
  explicit CountingKernel(const Treatment& treatment) { treatment_.store(&treatment); }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    OwnTime own_time;
    const c10::FunctionSchema& schema = op.schema();
    treatment_.load()->apply(schema, torch::jit::last(*stack, schema.arguments().size()), [&] {
      own_time.without([&] { op.redispatchBoxed(keys & kBelow, stack); });
      return torch::jit::last(*stack, schema.returns().size());
    });
  }

 private:
  // The dispatcher hands a new kernel to running threads with no ordering, so this supplies it.
  std::atomic<const Treatment*> treatment_;
};

// A composite op is taken apart above this key, except in inference mode. Intercepting it would
// count it there and nowhere else.
bool is_composite(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
         !op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

// The dispatcher calls its listeners under its own lock, so they can only take notes.
class OpQueue final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& op) override { push(op.operator_name()); }
  void onOperatorDeregistered(const c10::OperatorHandle& op) override { push(op.operator_name()); }

  void push(const c10::OperatorName& name) {
    const Lock lock(mutex_);
    names_.insert(name);
    is_empty_ = false;
  }
  std::unordered_set<c10::OperatorName> take() {
    const Lock lock(mutex_);
    is_empty_ = true;
    return std::exchange(names_, {});
  }
  bool is_empty() const { return is_empty_; }

 private:
  Mutex mutex_;
  std::unordered_set<c10::OperatorName> names_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> is_empty_ = true;
};

class Interceptor {
 public:
  // Never destroyed: the dispatcher may be gone by then.
  static Interceptor& instance() {
    static auto* interceptor = new Interceptor;
    return *interceptor;
  }

  void update(bool only_aten) {
    if (queue_->is_empty()) return;
    const Lock lock(mutex_);
    for (const c10::OperatorName& name : queue_->take()) {
      if (only_aten && !name.name.starts_with("aten::")) {
        queue_->push(name);
      } else {
        update(name);
      }
    }
  }

  // Returns false, and does nothing, if the op cannot be intercepted.
  bool set_rule(const std::string& name, CustomRule rule) {
    const Lock lock(mutex_);
    std::vector<c10::OperatorName> overloads = dispatcher_.getAllOpNames();
    std::erase_if(overloads,
                  [&](const auto& op) { return op.name != name || !dispatcher_.findSchema(op); });
    bool can_intercept = overloads.empty();
    for (const c10::OperatorName& overload : overloads) {
      const auto op = dispatcher_.findSchema(overload);
      can_intercept |= !op || (!is_composite(*op) &&
                               (!op->hasKernelForDispatchKey(kKey) || kernels_.contains(overload)));
    }
    if (!can_intercept) return false;
    treatment_of(name).set_rule(custom_rules_.emplace_back(std::move(rule)));
    ++rules_registered;
    for (const c10::OperatorName& overload : overloads) queue_->push(overload);
    return true;
  }

  void set_last_resort(const std::string& name, CustomRule rule) {
    const Lock lock(mutex_);
    treatment_of(name).set_last_resort(custom_rules_.emplace_back(std::move(rule)));
    ++rules_registered;
  }

  void add(bool OptionalOps::* family) {
    const Lock lock(mutex_);
    if (std::exchange(optional_.*family, true)) return;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) {
      if (find_elementwise_rule(name.name) || weight_use_of(name.name) != WeightUse::none)
        update(name);
    }
  }

  const Treatment* find_treatment(const std::string& name) {
    const Lock lock(mutex_);
    return is_wanted(name) ? &treatment_of(name) : nullptr;
  }

  void set_enabled(bool enabled) {
    const Lock lock(mutex_);
    if (std::exchange(enabled_, enabled) == enabled) return;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) update(name);
  }

 private:
  Interceptor() {
    auto queue = std::make_unique<OpQueue>();
    queue_ = queue.get();
    listener_ = dispatcher_.addRegistrationListener(std::move(queue));
  }

  Treatment& treatment_of(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return treatments_.try_emplace(name, name).first->second;
  }

  bool is_wanted(const std::string& name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto known = treatments_.find(name);
    return (known != treatments_.end() && known->second.custom_rule()) ||
           Treatment::is_built_in(name, optional_);
  }

  std::optional<c10::KernelFunction> kernel_for(const c10::OperatorHandle& op)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::string& name = op.operator_name().name;
    // Copies are followed, since a weight's may stand for it.
    const bool is_copy = name == "aten::copy_" && op.operator_name().overload_name.empty();
    const Rule* rule = find_rule(name);
    if (!(is_wanted(name) || is_copy) || (is_composite(op) && !(rule && rule->has_nested_kernel)))
      return std::nullopt;
    const Treatment& treatment = treatment_of(name);
    const auto boxed =
        c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<CountingKernel>(treatment));
    return typed_kernel_for(op, treatment, boxed).value_or(boxed);
  }

  void update(const c10::OperatorName& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto op = dispatcher_.findSchema(name);
    if (!op || !enabled_) {
      kernels_.erase(name);  // An op that is no longer defined cannot be running.
    } else if (auto kernel = op->hasKernelForDispatchKey(kKey) ? std::nullopt : kernel_for(*op)) {
      kernels_.emplace(name, dispatcher_.registerImpl(name, kKey, *std::move(kernel), std::nullopt,
                                                      nullptr, "flopwatch"));
    }
  }

  c10::Dispatcher& dispatcher_ = c10::Dispatcher::singleton();
  OpQueue* queue_;  // The dispatcher owns it.
  std::optional<c10::RegistrationHandleRAII> listener_;

  Mutex mutex_;  // Taken before the dispatcher's lock, which comes before the queue's.
  // Never erased: a kernel may be running.
  std::map<std::string, Treatment> treatments_ ABSL_GUARDED_BY(mutex_);
  std::deque<CustomRule> custom_rules_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<c10::OperatorName, c10::RegistrationHandleRAII> kernels_
      ABSL_GUARDED_BY(mutex_);
  OptionalOps optional_ ABSL_GUARDED_BY(mutex_);
  bool enabled_ ABSL_GUARDED_BY(mutex_) = true;
};

[[gnu::constructor]] void intercept_aten_on_load() {
  if (!is_disabled()) Interceptor::instance().update(/*only_aten=*/true);
}

}  // namespace

void intercept_new_ops() { Interceptor::instance().update(/*only_aten=*/false); }

uint64_t rules_version() { return rules_registered; }

void register_last_resort(const std::string& op, CustomRule rule) {
  Interceptor::instance().set_last_resort(op, std::move(rule));
}

void note_new_rule() { ++rules_registered; }

const Treatment* find_treatment(const std::string& op) {
  return Interceptor::instance().find_treatment(op);
}

void set_interception(bool enabled) { Interceptor::instance().set_enabled(enabled); }

void intercept_elementwise_ops() { Interceptor::instance().add(&OptionalOps::elementwise); }

void intercept_weight_readers() { Interceptor::instance().add(&OptionalOps::weight_readers); }

}  // namespace detail

void register_rule(std::string_view name, std::function<Work(Values, Values)> rule) {
  if (detail::is_disabled()) return;
  const size_t separator = name.find("::");
  TORCH_CHECK_VALUE(separator != std::string_view::npos && separator > 0 &&
                        separator + 2 < name.size() && name.find('.') == std::string_view::npos,
                    "flopwatch: \"", name,
                    "\" is not an op name; write it as \"namespace::op\", without an overload");
  TORCH_CHECK_VALUE(rule, "flopwatch: the rule for ", name, " is empty");
  const bool is_set = detail::Interceptor::instance().set_rule(std::string(name), std::move(rule));
  TORCH_CHECK_VALUE(is_set, "flopwatch: ", name,
                    " is a composite or factory op and cannot be intercepted; the ops inside it "
                    "are counted, and add_flops can supply the rest");
}

void register_rule(std::string_view name, std::function<int64_t(Values, Values)> rule) {
  std::function<Work(Values, Values)> as_work;
  if (rule) {
    as_work = [rule = std::move(rule)](Values in, Values out) { return Work{rule(in, out)}; };
  }
  register_rule(name, std::move(as_work));
}

}  // namespace flopwatch

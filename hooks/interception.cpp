#include "hooks/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>
#include <map>
#include <mutex>

#include "hooks/collective_watch.h"
#include "hooks/counted_call.h"
#include "hooks/recorder.h"
#include "hooks/rules/table.h"
#include "hooks/typed_kernels.h"

namespace flopwatch {
namespace detail {
namespace {

// How one op is counted. Never freed, since its kernel may be running on any thread.
struct Treatment {
  const Rule* rule = nullptr;
  bool is_elementwise = false;
  bool is_attention_softmax = false;
  bool is_collective = false;
  std::atomic<const CustomRule*> custom = nullptr;

  // `run` may consume `inputs`, and returns the outputs.
  void apply(const c10::FunctionSchema& schema, Values inputs,
             absl::FunctionRef<Values()> run) const {
    const auto run_only = [&] { run(); };
    const CustomRule* custom_rule = custom.load(std::memory_order_acquire);
    const bool is_wanted = custom_rule || !is_elementwise || recorder::settings().elementwise;
    if (!is_wanted || !is_countable(inputs)) {
      run();
    } else if (custom_rule) {
      run_counted(schema, *custom_rule, inputs, run);
    } else if (rule && rule->count) {
      run_counted(schema, *rule, inputs, run_only);
    } else if (is_collective) {
      recorder::note_accounted();  // A Function around it is there to communicate.
      run_collective(inputs, run);
    } else if (is_attention_softmax) {
      recorder::note_attention_softmax();
      run();
    } else {
      run_watched(schema, run_only);
    }
  }
};

// Only the unfused path of scaled_dot_product_attention calls this op, between its two products.
constexpr std::string_view kAttentionSoftmax = "aten::_safe_softmax";

// Every collective passes through one of these: DDP's, FSDP's and DTensor's too.
constexpr std::string_view kCollectives = "c10d::";

std::atomic<uint64_t> rules_registered = 0;

class CountingKernel final : public c10::OperatorKernel {
 public:
  explicit CountingKernel(const Treatment& treatment) : treatment_(treatment) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const c10::FunctionSchema& schema = op.schema();
    treatment_.apply(schema, torch::jit::last(*stack, schema.arguments().size()), [&] {
      op.redispatchBoxed(keys & kBelow, stack);
      return torch::jit::last(*stack, schema.returns().size());
    });
  }

 private:
  const Treatment& treatment_;
};

// Quantised linear layers keep their weights packed, so only the output tells their width.
Work packed_linear(Values inputs, Values outputs) {
  return {multiply_add_flops({inputs.at(0).toTensor().numel(), outputs.at(0).toTensor().size(-1)})};
}
constexpr const char* kPackedLinearOps[] = {
    "quantized::linear",
    "quantized::linear_relu",
    "quantized::linear_dynamic",
    "quantized::linear_relu_dynamic",
    "quantized::linear_dynamic_fp16",
    "quantized::linear_relu_dynamic_fp16",
    "onednn::qlinear_pointwise",
    "mkl::_mkl_linear",
    "mkldnn::_linear_pointwise",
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
    const std::scoped_lock lock(mutex_);
    names_.insert(name);
  }
  std::unordered_set<c10::OperatorName> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(names_, {});
  }

 private:
  std::mutex mutex_;
  std::unordered_set<c10::OperatorName> names_;
};

class Interceptor {
 public:
  // Never destroyed: the dispatcher may be gone by then.
  static Interceptor& instance() {
    static auto* interceptor = new Interceptor;
    return *interceptor;
  }

  void update(bool only_aten) {
    const std::scoped_lock lock(mutex_);
    for (const c10::OperatorName& name : queue_->take()) {
      if (only_aten && !name.name.starts_with("aten::")) {
        queue_->push(name);
      } else {
        update(name);
      }
    }
  }

  void set_rule(const std::string& name, CustomRule rule) {
    const std::scoped_lock lock(mutex_);
    std::vector<c10::OperatorName> overloads = dispatcher_.getAllOpNames();
    std::erase_if(overloads,
                  [&](const auto& op) { return op.name != name || !dispatcher_.findSchema(op); });
    const auto cannot_intercept = [&](const c10::OperatorName& overload) {
      const auto op = dispatcher_.findSchema(overload);
      return op && (is_composite(*op) ||
                    (op->hasKernelForDispatchKey(kKey) && !kernels_.contains(overload)));
    };
    TORCH_CHECK_VALUE(overloads.empty() || !std::ranges::all_of(overloads, cannot_intercept),
                      "flopwatch: ", name,
                      " is a composite or factory op and cannot be intercepted; the ops inside it "
                      "are counted, and add_flops can supply the rest");
    treatment_of(name).custom = &custom_rules_.emplace_back(std::move(rule));
    ++rules_registered;
    for (const c10::OperatorName& overload : overloads) queue_->push(overload);
  }

  void add_elementwise_users(int change) {
    const std::scoped_lock lock(mutex_);
    elementwise_users_ += change;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) {
      if (find_elementwise_rule(name.name)) update(name);
    }
  }

  const Treatment* find_treatment(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return is_wanted(name) ? &treatment_of(name) : nullptr;
  }

  void set_enabled(bool enabled) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(enabled_, enabled) == enabled) return;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) update(name);
  }

 private:
  Interceptor() {
    auto queue = std::make_unique<OpQueue>();
    queue_ = queue.get();
    listener_ = dispatcher_.addRegistrationListener(std::move(queue));
    for (const char* name : kPackedLinearOps) {
      treatment_of(name).custom = &custom_rules_.emplace_back(packed_linear);
    }
  }

  Treatment& treatment_of(const std::string& name) {
    const auto [entry, is_new] = treatments_.try_emplace(name);
    if (is_new) {
      const Rule* elementwise = find_elementwise_rule(name);
      entry->second.rule = elementwise ? elementwise : find_rule(name);
      entry->second.is_elementwise = elementwise != nullptr;
      entry->second.is_attention_softmax = name == kAttentionSoftmax;
      entry->second.is_collective = name.starts_with(kCollectives);
    }
    return entry->second;
  }

  bool has_custom_rule(const std::string& name) const {
    const auto known = treatments_.find(name);
    return known != treatments_.end() && known->second.custom;
  }

  bool is_wanted(const std::string& name) const {
    return find_rule(name) || has_custom_rule(name) || may_hide_products(name) ||
           name == kAttentionSoftmax || name.starts_with(kCollectives) ||
           (elementwise_users_ > 0 && find_elementwise_rule(name));
  }

  std::optional<c10::KernelFunction> kernel_for(const c10::OperatorHandle& op) {
    const std::string& name = op.operator_name().name;
    if (auto typed = typed_kernel_for(op.operator_name()); typed && !has_custom_rule(name))
      return typed;
    const Rule* rule = find_rule(name);
    if (!is_wanted(name) || (is_composite(op) && !(rule && rule->has_nested_kernel)))
      return std::nullopt;
    return c10::KernelFunction::makeFromBoxedFunctor(
        std::make_unique<CountingKernel>(treatment_of(name)));
  }

  void update(const c10::OperatorName& name) {
    const auto op = dispatcher_.findSchema(name);
    auto kernel = op && enabled_ ? kernel_for(*op) : std::nullopt;
    kernels_.erase(name);
    if (op && kernel && !op->hasKernelForDispatchKey(kKey)) {
      kernels_.emplace(name, dispatcher_.registerImpl(name, kKey, *std::move(kernel), std::nullopt,
                                                      nullptr, "flopwatch"));
    }
  }

  c10::Dispatcher& dispatcher_ = c10::Dispatcher::singleton();
  std::mutex mutex_;  // Taken before the dispatcher's lock, which comes before the queue's.
  OpQueue* queue_;    // The dispatcher owns it.
  std::optional<c10::RegistrationHandleRAII> listener_;
  std::map<std::string, Treatment> treatments_;
  std::deque<CustomRule> custom_rules_;
  std::unordered_map<c10::OperatorName, c10::RegistrationHandleRAII> kernels_;
  int elementwise_users_ = 0;
  bool enabled_ = true;
};

[[gnu::constructor]] void intercept_aten_on_load() {
  if (!recorder::is_disabled()) Interceptor::instance().update(/*only_aten=*/true);
}

}  // namespace

void intercept_new_ops() { Interceptor::instance().update(/*only_aten=*/false); }

uint64_t rules_version() { return rules_registered; }

bool is_treated(const std::string& op) {
  return Interceptor::instance().find_treatment(op) != nullptr;
}

void run_treated(const c10::FunctionSchema& schema, Values inputs,
                 absl::FunctionRef<Values()> run) {
  if (const Treatment* treatment = Interceptor::instance().find_treatment(schema.name())) {
    treatment->apply(schema, inputs, run);
  } else {
    run();
  }
}

void set_interception(bool enabled) { Interceptor::instance().set_enabled(enabled); }

ElementwiseInterception::ElementwiseInterception() {
  Interceptor::instance().add_elementwise_users(1);
}

ElementwiseInterception::~ElementwiseInterception() {
  Interceptor::instance().add_elementwise_users(-1);
}

}  // namespace detail

void register_rule(std::string_view name, std::function<Work(Values, Values)> rule) {
  if (detail::recorder::is_disabled()) return;
  const size_t separator = name.find("::");
  TORCH_CHECK_VALUE(separator != std::string_view::npos && separator > 0 &&
                        separator + 2 < name.size() && name.find('.') == std::string_view::npos,
                    "flopwatch: \"", name,
                    "\" is not an op name; write it as \"namespace::op\", without an overload");
  TORCH_CHECK_VALUE(rule, "flopwatch: the rule for ", name, " is empty");
  detail::Interceptor::instance().set_rule(std::string(name), std::move(rule));
}

void register_rule(std::string_view name, std::function<int64_t(Values, Values)> rule) {
  std::function<Work(Values, Values)> as_work;
  if (rule) {
    as_work = [rule = std::move(rule)](Values in, Values out) { return Work{rule(in, out)}; };
  }
  register_rule(name, std::move(as_work));
}

}  // namespace flopwatch

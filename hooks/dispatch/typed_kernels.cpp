#include "hooks/dispatch/typed_kernels.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mul_ops.h>

#include "hooks/graphs/followed_op.h"

namespace flopwatch::detail {
namespace {

// Set before the op's kernel is registered.
template <typename Op>
const Treatment* treatment_of = nullptr;

// A kernel is never replaced, as that races with threads that run it. So it serves a rule too.
template <typename Op, typename... Arguments>
[[gnu::cold, gnu::noinline]] at::Tensor run_by_rule(const CustomRule& rule,
                                                    c10::DispatchKeySet keys,
                                                    Arguments&... arguments) {
  const std::array<c10::IValue, sizeof...(arguments)> inputs = {arguments...};
  if (!is_countable(Values(inputs))) return Op::redispatch(keys & kBelow, arguments...);
  c10::IValue result;
  run_counted(Op::name, rule, inputs, [&] {
    result = Op::redispatch(keys & kBelow, arguments...);
    return Values(result);
  });
  return std::move(result).toTensor();
}

// Returns whether `running` has begun.
[[gnu::hot, gnu::flatten, gnu::noinline]] bool begin_product(
    ThreadState& thread, const char* op, const at::Tensor& a, const at::Tensor& b,
    const at::Tensor* bias, std::optional<recorder::RunningProduct>& running) noexcept {
  const std::array inputs = {&a, &b, bias ? bias : &a};
  if (!is_countable(inputs, thread)) return false;
  try {
    const Product product = matrix_product(a, b, bias);
    Arithmetic work = arithmetic_of(product.work, op);
    work.shape = product.shape;
    work.bytes = bytes_of(a) + bytes_of(b) + (bias ? bytes_of(*bias) : 0);
    running.emplace(this_thread(), std::move(work), product.operands, inputs);
  } catch (...) {
    note_unknown_count(op);
  }
  return true;
}

template <typename Op, typename... Arguments>
at::Tensor run_product(c10::DispatchKeySet keys, const at::Tensor& a, const at::Tensor& b,
                       const at::Tensor* bias, const Arguments&... arguments) {
  ThreadState& thread = this_thread();
  if (const CustomRule* rule = thread.track ? treatment_of<Op>->custom_rule() : nullptr)
    return run_by_rule<Op>(*rule, keys, arguments...);
  if (is_in_followed_graph(thread)) {
    const FollowedOp followed(Op::name, [&] { return Products{matrix_product(a, b, bias)}; });
    return Op::redispatch(keys & kBelow, arguments...);
  }
  std::optional<recorder::RunningProduct> running;
  if (!thread.track || !begin_product(thread, Op::name, a, b, bias, running))
    return Op::redispatch(keys & kBelow, arguments...);

  const HideProducts inside(thread);
  at::Tensor result = Op::redispatch(keys & kBelow, arguments...);
  if (running) {
    running->work().bytes += bytes_of(result);
    running->finish();
  }
  return result;
}

[[gnu::hot]] at::Tensor mm_kernel(c10::DispatchKeySet keys, const at::Tensor& a,
                                  const at::Tensor& b) {
  return run_product<at::_ops::mm>(keys, a, b, nullptr, a, b);
}

[[gnu::hot]] at::Tensor bmm_kernel(c10::DispatchKeySet keys, const at::Tensor& a,
                                   const at::Tensor& b) {
  return run_product<at::_ops::bmm>(keys, a, b, nullptr, a, b);
}

[[gnu::hot]] at::Tensor addmm_kernel(c10::DispatchKeySet keys, const at::Tensor& bias,
                                     const at::Tensor& a, const at::Tensor& b,
                                     const at::Scalar& beta, const at::Scalar& alpha) {
  return run_product<at::_ops::addmm>(keys, a, b, &bias, bias, a, b, beta, alpha);
}

template <typename Op, typename... Arguments>
[[gnu::noinline]] at::Tensor run_boxed(c10::DispatchKeySet keys, const Arguments&... arguments) {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
  const std::array<c10::IValue, sizeof...(arguments)> inputs = {arguments...};
  c10::IValue result;
  treatment_of<Op>->apply(op.schema(), inputs, [&] {
    result = Op::redispatch(keys & kBelow, arguments...);
    return Values(result);
  });
  return std::move(result).toTensor();
}

template <typename Op, typename... Rest>
at::Tensor run_arithmetic(WeightUse use, c10::DispatchKeySet keys, const at::Tensor& a,
                          const at::Tensor& b, const Rest&... rest) {
  const ThreadState& thread = this_thread();
  if (thread.track && (thread.track->settings.elementwise || treatment_of<Op>->custom_rule()))
    return run_boxed<Op>(keys, a, b, rest...);
  const std::array inputs = {&a, &b};
  if (!thread.track || !thread.track->settings.follows_weights || is_in_plain_backward() ||
      !is_countable(inputs, thread))
    return Op::redispatch(keys & kBelow, a, b, rest...);
  const WeightRead read(use, thread, inputs);
  at::Tensor result = Op::redispatch(keys & kBelow, a, b, rest...);
  read.finish(&result);
  return result;
}

[[gnu::hot]] at::Tensor add_kernel(c10::DispatchKeySet keys, const at::Tensor& a,
                                   const at::Tensor& b, const at::Scalar& alpha) {
  return run_arithmetic<at::_ops::add_Tensor>(WeightUse::sum, keys, a, b, alpha);
}

[[gnu::hot]] at::Tensor mul_kernel(c10::DispatchKeySet keys, const at::Tensor& a,
                                   const at::Tensor& b) {
  return run_arithmetic<at::_ops::mul_Tensor>(WeightUse::scaling, keys, a, b);
}

// Only such a copy can stand for a weight. One that spreads a bias over an output cannot.
bool fills_storage_one_to_one(const at::Tensor& target, const at::Tensor& source) {
  if (!address_of(target).storage || !address_of(source).storage) return false;
  const c10::TensorImpl& to = *target.unsafeGetTensorImpl();
  const c10::TensorImpl& from = *source.unsafeGetTensorImpl();
  return to.unsafe_storage().sym_nbytes().maybe_as_int() == bytes_of(target) &&
         from.numel_default() == to.numel_default() &&
         std::ranges::count(from.strides_default(), 0) == 0;
}

// Autocast and `to(dtype)` pass through here; `_to_copy` has a kernel of its own at this key.
[[gnu::hot]] at::Tensor& follow_copy(c10::DispatchKeySet keys, at::Tensor& target,
                                     const at::Tensor& source, bool non_blocking) {
  using Op = at::_ops::copy_;
  if (const CustomRule* rule = treatment_of<Op>->custom_rule()) {
    run_by_rule<Op>(*rule, keys, target, source, non_blocking);
    return target;
  }
  const bool converts = target.dtype() != source.dtype() || target.is_cpu() != source.is_cpu();
  if (converts && is_countable() && fills_storage_one_to_one(target, source)) {
    recorder::note_copy(address_of(source), target.unsafeGetTensorImpl()->unsafe_storage());
    if (source.requires_grad() && has_gradients_in_function())
      recorder::append(tape::CastInFunction{});
  }
  return Op::redispatch(keys & kBelow, target, source, non_blocking);
}

// Calls `visit(op, kernel)` for each.
template <typename Visit>
void visit_typed_kernels(Visit visit) {
  namespace ops = at::_ops;
  visit(ops::mm(), TORCH_FN(mm_kernel));
  visit(ops::bmm(), TORCH_FN(bmm_kernel));
  visit(ops::addmm(), TORCH_FN(addmm_kernel));
  visit(ops::add_Tensor(), TORCH_FN(add_kernel));
  visit(ops::mul_Tensor(), TORCH_FN(mul_kernel));
  visit(ops::copy_(), TORCH_FN(follow_copy));
}

}  // namespace

bool has_typed_kernel(const c10::OperatorName& op) {
  bool is_typed = false;
  visit_typed_kernels([&](auto typed, auto /*kernel*/) {
    is_typed |= op.name == typed.name && op.overload_name == typed.overload_name;
  });
  return is_typed;
}

c10::KernelFunction typed_kernel_for(std::string_view op, const Treatment& treatment) {
  c10::KernelFunction found;
  visit_typed_kernels([&]<typename Op>(Op /*typed*/, auto kernel) {
    if (op != Op::name) return;
    treatment_of<Op> = &treatment;
    found = c10::KernelFunction::makeFromUnboxedFunction(kernel);
  });
  return found;
}

}  // namespace flopwatch::detail

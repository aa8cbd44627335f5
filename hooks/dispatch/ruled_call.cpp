#include "hooks/dispatch/ruled_call.h"

#include "hooks/graphs/live_op.h"
#include "hooks/lengths/open_count.h"

namespace flopwatch::detail {

RuledCall::RuledCall(const char* op, Values inputs)
    : op_(op), inputs_(inputs.begin(), inputs.end()) {}

recorder::RunningProduct RuledCall::begin() {
  const TensorList tensors = tensors_of(inputs_);
  // A weight usually follows the activation that it is applied to.
  TensorList operands = tensors;
  if (operands.size() > 1) std::swap(operands[0], operands[1]);
  return {this_thread(), {.op = op_}, operands, tensors, packed_address_in(inputs_)};
}

void RuledCall::finish(absl::FunctionRef<Product()> count, Values outputs) noexcept {
  const uint64_t ended = c10::getApproximateTime();
  Arithmetic& work = running_.work();
  try {
    const Product counted = count();
    TORCH_CHECK(counted.work.flops >= 0, "it returned a negative count");
    std::tie(work.flops, work.kind) = std::pair(counted.work.flops, counted.work.kind);
    if (counted.work.dtype) work.dtype = dtype_of(*counted.work.dtype);
    work.shape = counted.shape;
    work.is_masked = counted.is_masked;
    if (counted.factor) apply_factor(*counted.factor, open_settings(), work);
  } catch (...) {
    note_failed_rule(op_);
    return;
  }
  work.bytes = bytes_of(inputs_) + bytes_of(outputs);
  if (work.kind == Kind::elementwise) {
    recorder::note_elementwise(work.flops);
  } else {
    running_.finish(ended);
  }
}

void run_counted(const char* op, const CustomRule& rule, Values inputs,
                 absl::FunctionRef<Values()> run) {
  RuledCall call(op, inputs);
  const Values outputs = run();
  call.finish([&] { return Product{rule(call.inputs(), outputs)}; }, outputs);
}

void run_watched(const char* op, bool is_harmless, const CustomRule* last_resort, Values inputs,
                 absl::FunctionRef<Values()> run) {
  const uint64_t sizes = hash_of_sizes(inputs);
  const LiveScope live(op, sizes);
  const std::vector<c10::IValue> kept = last_resort ? inputs.vec() : std::vector<c10::IValue>();
  // The kernel of a fake shows nothing of the real one, so each run of the graph must tell.
  const bool is_left_to_run =
      open_settings().is_replay && !std::string_view(op).starts_with("aten::");
  const uint64_t before = ThreadState::as_it_is().accounted();
  const Values outputs = run();
  if (ThreadState::as_it_is().accounted() != before) return;
  if (last_resort) {
    run_counted(op, *last_resort, kept, [&] { return outputs; });
    recorder::vouch();
  } else if (is_left_to_run) {
    recorder::RunningProduct(this_thread(),
                             {.op = op,
                              .open = std::make_shared<OpenCount>(
                                  OpenCount{.sizes = sizes, .is_harmless = is_harmless})},
                             {}, {})
        .finish();
  } else if (!is_harmless) {
    recorder::note_uncounted(op);
  }
}

}  // namespace flopwatch::detail

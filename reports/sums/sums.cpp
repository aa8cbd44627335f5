#include "reports/sums/sums.h"

#include <array>

#include "reports/figures.h"

namespace flopwatch::detail {
namespace {

constexpr std::array kSourceNames = {"observed", "replayed", "incomplete"};

template <typename Operation>
void combine(Sums& sums, const Sums& more, Operation operation) {
  const auto each = [&](auto... terms) { (operation(sums.*terms, more.*terms), ...); };
  each(&Sums::steps, &Sums::forward, &Sums::backward, &Sums::recompute, &Sums::optimizer,
       &Sums::matmul, &Sums::convolution, &Sums::attention, &Sums::elementwise, &Sums::calls,
       &Sums::source, &Sums::has_elementwise, &Sums::hides_recompute, &Sums::hides_time);
  each(&Sums::timed_steps, &Sums::forward_ms, &Sums::backward_ms, &Sums::recompute_ms,
       &Sums::busy_ms, &Sums::module_ms, &Sums::time_ms, &Sums::device_ms, &Sums::model_ms_at_peak,
       &Sums::hardware_ms_at_peak, &Sums::product_ms);
  each(&Sums::timed_ranks, &Sums::gap_ms, &Sums::gap_other_ms, &Sums::compile_ms, &Sums::idle_ms,
       &Sums::communication_ms, &Sums::exposed_communication_ms, &Sums::tokens, &Sums::samples,
       &Sums::has_tokens, &Sums::has_samples, &Sums::has_record_counts, &Sums::missing_records,
       &Sums::late_records, &Sums::peak_memory, &Sums::eval_flops, &Sums::loop, &Sums::split);
}

void forget_time(Sums& sums) {
  for (Count* count : {&sums.forward, &sums.backward, &sums.recompute, &sums.optimizer,
                       &sums.tokens, &sums.samples}) {
    count->timed = 0;
  }
  sums.timed_steps = {};
  sums.timed_ranks = {};
  sums.time_ms = {};
  sums.loop = {};
  sums.split = {};
  sums.device_ms = sums.model_ms_at_peak = sums.hardware_ms_at_peak = {};
}

Count count_of(std::optional<int64_t> mean, int64_t steps, bool is_timed) {
  const absl::int128 total = absl::int128(mean.value_or(0)) * steps;
  return {total, is_timed ? total : 0};
}

// `ms` is the time in each step that the rates of `figures` are over.
Sums sums_of(const Figures& figures, int64_t steps, std::optional<double> ms) {
  const auto total = [&](int64_t mean) { return Total<absl::int128>{absl::int128(mean) * steps}; };
  Sums sums;
  sums.steps = {steps};
  sums.forward = count_of(figures.forward_flops, steps, ms.has_value());
  sums.backward = count_of(figures.backward_flops, steps, ms.has_value());
  sums.recompute = count_of(figures.recompute_flops, steps, ms.has_value());
  sums.optimizer = count_of(figures.optimizer_flops, steps, ms.has_value());
  for (const FlopsSource source : {FlopsSource::replayed, FlopsSource::incomplete}) {
    if (figures.flops_source == name_of(source)) sums.source = {source};
  }
  sums.hides_recompute = {!figures.recompute_flops};
  sums.matmul = total(figures.flops_by_kind.matmul);
  sums.convolution = total(figures.flops_by_kind.convolution);
  sums.attention = total(figures.flops_by_kind.attention);
  sums.elementwise = total(figures.elementwise_flops.value_or(0));
  sums.has_elementwise = {figures.elementwise_flops.has_value()};
  sums.forward_ms = Mean::of(figures.forward_ms, steps);
  sums.backward_ms = Mean::of(figures.backward_ms, steps);
  sums.recompute_ms = Mean::of(figures.recompute_ms, steps);
  sums.busy_ms = Mean::of(figures.busy_ms, steps);
  if (!ms) return sums;
  sums.timed_steps = {steps};
  sums.device_ms = {*ms * static_cast<double>(steps)};
  // A rank without work has no utilisation of its own, and only adds its time.
  if (model_flops(figures) > 0)
    sums.model_ms_at_peak = {figures.mfu.value_or(NAN) * sums.device_ms.value};
  if (model_flops(figures) > 0 || figures.optimizer_flops > 0)
    sums.hardware_ms_at_peak = {figures.hfu.value_or(NAN) * sums.device_ms.value};
  return sums;
}

// To the nearest integer.
int64_t per_step(absl::int128 total, const Sums& sums) {
  const int64_t steps = sums.steps.value;
  return capped(steps > 1 ? (total + (steps / 2)) / steps : total);
}

// The readers refuse a larger figure, which only an absurd peak or no time at all can give.
std::optional<double> ratio(double amount, double ms) {
  const double value = amount / ms;
  return value >= 0 && value <= kLargestFigure ? std::optional(value) : std::nullopt;
}

template <typename T>
std::optional<T> known_if(bool is_known, T value) {
  return is_known ? std::optional(value) : std::nullopt;
}

void set_rates(Figures& figures, const Sums& sums, double ms) {
  const absl::int128 model = sums.forward.timed + sums.backward.timed;
  // A rate of 0 would be a claim, where nothing of a compiled graph could be seen.
  if (model == 0 && sums.source.value == FlopsSource::incomplete) return;
  const auto tflops = [&](absl::int128 flops) {
    return ratio(static_cast<double>(flops) / 1e9, ms);
  };
  if (sums.backward.timed > 0) figures.tflops_3x = tflops(3 * sums.forward.timed);
  figures.tflops_model = tflops(model);
  if (model > 0) figures.mfu = ratio(sums.model_ms_at_peak.value, sums.device_ms.value);
  if (sums.hides_recompute.value) return;
  figures.tflops_hardware = tflops(model + sums.recompute.timed + sums.optimizer.timed);
  if (model + sums.optimizer.timed > 0)
    figures.hfu = ratio(sums.hardware_ms_at_peak.value, sums.device_ms.value);
}

// What a step's record and a summary have in common.
template <typename Record>
void set_step_figures(Record& record, const Sums& sums) {
  static_cast<Figures&>(record) = figures_of(sums);
  record.time_ms = Mean{sums.time_ms.value, sums.timed_steps.value}.get();
  record.gap_ms = sums.gap_ms.get();
  record.gap_other_ms = sums.gap_other_ms.get();
  record.compile_ms = sums.compile_ms.value;
  record.eval_flops = per_step(sums.eval_flops.value, sums);
  if (record.time_ms)
    record.loop_ms = sums.loop.within(*record.time_ms + record.gap_ms.value_or(0));
  record.device_ms = sums.split.get();

  const auto per_second = [&](bool is_known, const Count& count) {
    return is_known ? ratio(1000 * static_cast<double>(count.timed), sums.time_ms.value)
                    : std::nullopt;
  };
  record.tokens = known_if(sums.has_tokens.value, per_step(sums.tokens.all, sums));
  record.samples = known_if(sums.has_samples.value, per_step(sums.samples.all, sums));
  record.tokens_per_s = per_second(sums.has_tokens.value, sums.tokens);
  record.samples_per_s = per_second(sums.has_samples.value, sums.samples);

  record.idle_ms = sums.idle_ms.get();
  record.communication_ms = sums.communication_ms.get();
  record.exposed_communication_ms = sums.exposed_communication_ms.get();
  const bool has_counts = sums.has_record_counts.value;
  record.missing_records = known_if(has_counts, capped(sums.missing_records.value));
  record.late_records = known_if(has_counts, capped(sums.late_records.value));
  if (const PeakMemory& peak = sums.peak_memory.value; peak.bytes >= 0) {
    record.peak_memory_bytes = peak.bytes;
    record.peak_memory_source = peak.is_exact ? "allocator" : "sampled";
  }
}

}  // namespace

const char* name_of(FlopsSource source) { return kSourceNames.at(static_cast<size_t>(source)); }

LoopSplit LoopSplit::of(const LoopTimes& loop) {
  LoopSplit split;
  for (size_t i = 0; i < kLoopKeys.size(); ++i) split.ms[i] = Mean::of(loop.*kLoopKeys[i].ms);
  return split;
}

void LoopSplit::add(const LoopSplit& step) {
  for (size_t i = 0; i < ms.size(); ++i) ms[i].add(step.ms[i]);
}

// They exceed the period if the backward of several GPUs ran side by side.
LoopTimes LoopSplit::within(double period_ms) const {
  double known_ms = 0;
  for (const Mean& mean : ms) known_ms += mean.get().value_or(0);
  const double scale = known_ms > period_ms ? period_ms / known_ms : 1;
  LoopTimes loop;
  for (size_t i = 0; i < ms.size(); ++i) {
    if (const auto mean = ms[i].get()) loop.*kLoopKeys[i].ms = *mean * scale;
  }
  loop.other = std::clamp(period_ms - known_ms, 0.0, kLargestFigure);
  return loop;
}

Sums Sums::of(const StepRecord& step) {
  const bool is_timed = step.time_ms.has_value();
  Sums sums = sums_of(step, 1, step.time_ms);
  sums.time_ms = {step.time_ms.value_or(0)};
  sums.timed_ranks = {is_timed ? 1 : 0};
  sums.gap_ms = {Mean::of(step.gap_ms)};
  sums.gap_other_ms = {Mean::of(step.gap_other_ms)};
  sums.compile_ms = {step.compile_ms};
  sums.idle_ms = Mean::of(step.idle_ms);
  sums.communication_ms = Mean::of(step.communication_ms);
  sums.exposed_communication_ms = Mean::of(step.exposed_communication_ms);
  sums.tokens = count_of(step.tokens, 1, is_timed);
  sums.samples = count_of(step.samples, 1, is_timed);
  sums.has_tokens = {step.tokens.has_value()};
  sums.has_samples = {step.samples.has_value()};
  sums.has_record_counts = {step.missing_records || step.late_records};
  sums.missing_records = {step.missing_records.value_or(0)};
  sums.late_records = {step.late_records.value_or(0)};
  sums.peak_memory = {
      {step.peak_memory_bytes.value_or(-1), step.peak_memory_source == "allocator"}};
  sums.eval_flops = {step.eval_flops};
  sums.loop = LoopSplit::of(step.loop_ms);
  if (is_timed && step.device_ms.other_ops)
    sums.split = DeviceSums::of(step.device_ms, *step.time_ms);
  return sums;
}

Sums Sums::of(const ModuleRecord& module, int64_t steps) {
  const std::optional<double> ms = time_of(module);
  Sums sums = sums_of(module, steps, ms);
  sums.module_ms = Spread::of(ms, module.std_ms, steps);
  sums.calls = Mean::of(module.calls, steps);
  if (ms) sums.product_ms = Mean::of(module.product_ms.value_or(NAN), steps);
  return sums;
}

void Sums::add(const Sums& step) {
  combine(*this, step, [](auto& ours, const auto& theirs) { ours.add(theirs); });
}

void Sums::join(const Sums& rank) {
  // A step takes as long as its slowest rank, which may be the one whose time is unknown.
  const bool lacks_a_time =
      steps.value > 0 && (timed_ranks.value > 0) != (rank.timed_ranks.value > 0);
  combine(*this, rank, [](auto& ours, const auto& theirs) { ours.join(theirs); });
  if (lacks_a_time) forget_time(*this);
  if (timed_ranks.value > 0) device_ms = {time_ms.value * static_cast<double>(timed_ranks.value)};
}

Figures figures_of(const Sums& sums) {
  Figures figures;
  figures.flops_source = name_of(sums.source.value);
  figures.forward_flops = per_step(sums.forward.all, sums);
  figures.backward_flops = per_step(sums.backward.all, sums);
  figures.recompute_flops =
      known_if(!sums.hides_recompute.value, per_step(sums.recompute.all, sums));
  figures.optimizer_flops = per_step(sums.optimizer.all, sums);
  figures.flops_by_kind = {per_step(sums.matmul.value, sums),
                           per_step(sums.convolution.value, sums),
                           per_step(sums.attention.value, sums)};
  figures.elementwise_flops =
      known_if(sums.has_elementwise.value, per_step(sums.elementwise.value, sums));

  const bool is_step = sums.timed_ranks.value > 0;
  if (sums.hides_time.value && !is_step) return figures;
  figures.busy_ms = sums.busy_ms.get();
  if (!sums.hides_time.value) {
    figures.forward_ms = sums.forward_ms.get();
    figures.backward_ms = sums.backward_ms.get();
    if (!sums.hides_recompute.value) figures.recompute_ms = sums.recompute_ms.get();
  }
  const double module_ms =
      sums.module_ms.mean.get().value_or(0) * static_cast<double>(sums.timed_steps.value);
  set_rates(figures, sums, is_step ? sums.time_ms.value : module_ms);
  return figures;
}

void set_figures(ModuleRecord& module, const Sums& sums) {
  static_cast<Figures&>(module) = figures_of(sums);
  module.calls = sums.calls.get();
  module.std_ms = module.forward_ms ? sums.module_ms.deviation() : std::nullopt;
  // Products on several streams may overlap, and the module has such time only once.
  const double product_ms = sums.product_ms.get().value_or(NAN);
  module.product_ms = known_if(module.forward_ms && product_ms >= 0,
                               std::min(product_ms, time_of(module).value_or(0)));
}

void set_figures(StepRecord& step, const Sums& sums) { set_step_figures(step, sums); }

void set_figures(Summary& summary, const Sums& sums) {
  set_step_figures(summary, sums);
  summary.steps = sums.steps.value;
  const auto by_wall = [&](std::optional<double> rate) {
    const double ms = summary.time_ms.value_or(0);
    return rate ? ratio(*rate * ms, ms + summary.gap_ms.value_or(0)) : std::nullopt;
  };
  summary.wall = {by_wall(summary.tflops_model), by_wall(summary.mfu),
                  by_wall(summary.tokens_per_s), by_wall(summary.samples_per_s)};
}

}  // namespace flopwatch::detail

#include "reports/job_steps.h"

#include <algorithm>
#include <cmath>

namespace flopwatch::detail {
namespace {

void add_count(int64_t& total, std::optional<int64_t> count) {
  if (count) total = capped(absl::int128(std::max<int64_t>(total, 0)) + *count);
}

std::optional<double> if_finite(double value) {
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace

int64_t capped(absl::int128 count) {
  return static_cast<int64_t>(std::min<absl::int128>(count, INT64_MAX));
}

void JobStep::add(const StepDigest& digest) {
  ++ranks;
  status = std::max(status, digest.status);
  is_incomplete |= digest.is_incomplete;
  forward_flops += digest.forward_flops;
  backward_flops += digest.backward_flops;
  recompute_flops = digest.recompute_flops && recompute_flops >= 0
                        ? recompute_flops + *digest.recompute_flops
                        : -1;
  add_count(tokens, digest.tokens);
  add_count(samples, digest.samples);

  const double ms = digest.time_ms.value_or(NAN);
  // A rank that has waited for data keeps the others waiting inside their step, so the job's gap is
  // the least: adding the longest to the slowest step would count that wait twice.
  if (digest.gap_ms && (gap_ms < 0 || *digest.gap_ms < gap_ms)) gap_ms = *digest.gap_ms;
  if (std::isnan(ms) || ms > time_ms) time_ms = ms;
  const bool is_idle =
      digest.forward_flops == 0 && digest.backward_flops == 0 && !digest.is_incomplete;
  if (is_idle) return;
  model_ms_at_peak += digest.mfu.value_or(NAN) * ms;
  hardware_ms_at_peak += digest.hfu.value_or(NAN) * ms;
}

void JobSummary::add(const JobStep& step) {
  compile_steps_ += step.status == Status::compile ? 1 : 0;
  failed_steps_ += step.status == Status::failed ? 1 : 0;
  if (step.status == Status::failed) return;
  Sums& sums = step.status == Status::ok ? steady_ : others_;
  ++sums.steps;
  sums.forward += step.forward_flops;
  sums.backward += step.backward_flops;
  sums.recompute += step.recompute_flops;
  sums.tokens += std::max<int64_t>(step.tokens, 0);
  sums.samples += std::max<int64_t>(step.samples, 0);
  sums.knows_recompute &= step.recompute_flops >= 0;
  sums.has_tokens |= step.tokens >= 0;
  sums.has_samples |= step.samples >= 0;
  sums.is_incomplete |= step.is_incomplete;
  sums.gaps += step.gap_ms >= 0 ? 1 : 0;
  sums.gap_ms += std::max(step.gap_ms, 0.0);
  if (std::isnan(step.time_ms)) return;
  ++sums.timed_steps;
  sums.times.add(step.time_ms);
  sums.time_ms += step.time_ms;
  sums.rank_ms += step.time_ms * step.ranks;
  sums.timed_forward += static_cast<double>(step.forward_flops);
  sums.timed_backward += static_cast<double>(step.backward_flops);
  sums.timed_recompute += static_cast<double>(step.recompute_flops);
  sums.timed_tokens += static_cast<double>(std::max<int64_t>(step.tokens, 0));
  sums.timed_samples += static_cast<double>(std::max<int64_t>(step.samples, 0));
  sums.model_ms_at_peak += step.model_ms_at_peak;
  sums.hardware_ms_at_peak += step.hardware_ms_at_peak;
}

double JobSummary::ranks() const {
  return chosen().time_ms > 0 ? chosen().rank_ms / chosen().time_ms : 1;
}

bool JobSummary::fill(Summary& summary) const {
  const Sums& sums = chosen();
  summary.steps = sums.steps;
  summary.compile_steps = compile_steps_;
  summary.failed_steps = failed_steps_;
  if (sums.is_incomplete) summary.flops_source = "incomplete";
  const auto mean = [&](absl::int128 total) {
    return capped((total + (sums.steps / 2)) / std::max<int64_t>(sums.steps, 1));
  };
  const auto when = [](bool is_known, auto value) {
    return is_known ? std::optional(value) : std::nullopt;
  };
  summary.forward_flops = mean(sums.forward);
  summary.backward_flops = mean(sums.backward);
  summary.recompute_flops = when(sums.knows_recompute, mean(sums.recompute));
  summary.tokens = when(sums.has_tokens, mean(sums.tokens));
  summary.samples = when(sums.has_samples, mean(sums.samples));

  summary.time_ms = if_finite(sums.time_ms / static_cast<double>(sums.timed_steps));
  summary.gap_ms = if_finite(sums.gap_ms / static_cast<double>(sums.gaps));
  summary.time_stats_ms = sums.times.stats();
  const auto per_ms = [&](bool is_known, double total) {
    return is_known ? if_finite(total / sums.time_ms) : std::nullopt;
  };
  const double model = sums.timed_forward + sums.timed_backward;
  const bool knows_work = model > 0 || !sums.is_incomplete;
  summary.tflops_3x = per_ms(sums.timed_backward > 0, 3 * sums.timed_forward / 1e9);
  summary.tflops_model = per_ms(knows_work, model / 1e9);
  summary.tflops_hardware =
      per_ms(knows_work && sums.knows_recompute, (model + sums.timed_recompute) / 1e9);
  summary.mfu = per_ms(model > 0, sums.model_ms_at_peak / ranks());
  summary.hfu = per_ms(model > 0, sums.hardware_ms_at_peak / ranks());
  summary.tokens_per_s = per_ms(sums.has_tokens, 1000 * sums.timed_tokens);
  summary.samples_per_s = per_ms(sums.has_samples, 1000 * sums.timed_samples);
  return summary.forward_flops < INT64_MAX && summary.backward_flops < INT64_MAX;
}

StepRecord record_of(int64_t number, const JobStep& step) {
  JobStep as_steady = step;
  as_steady.status = Status::ok;
  JobSummary alone;
  alone.add(as_steady);
  Summary summary;
  alone.fill(summary);
  StepRecord record;
  static_cast<Figures&>(record) = summary;
  static_cast<Throughput&>(record) = summary;
  record.step = number;
  record.status = step.status;
  record.time_ms = summary.time_ms;
  record.gap_ms = summary.gap_ms;
  record.flops_source = summary.flops_source;
  return record;
}

}  // namespace flopwatch::detail

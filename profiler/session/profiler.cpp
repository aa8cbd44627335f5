#include "flopwatch/profiler.h"

#include "hooks/face.h"
#include "profiler/session/session.h"

namespace flopwatch {

StepGuard::StepGuard(std::shared_ptr<detail::Session> session)
    : session_(std::move(session)), exceptions_at_start_(std::uncaught_exceptions()) {}

StepGuard::~StepGuard() {
  if (session_) session_->end_step(std::uncaught_exceptions() > exceptions_at_start_);
}

void StepGuard::log(std::string_view name, double value) {
  if (session_) session_->log(name, value);
}

void StepGuard::log(std::string_view name, const at::Tensor& value) {
  if (session_) session_->log(name, value);
}

void StepGuard::add_tokens(int64_t count) {
  if (session_) session_->add_tokens(count);
}

void StepGuard::add_samples(int64_t count) {
  if (session_) session_->add_samples(count);
}

void detail::leave_out(StepGuard& step, double ms) {
  if (step.session_) step.session_->leave_out(ms);
}

detail::CountOnlyWhile::CountOnlyWhile(const bool* is_timed) noexcept {
  ThreadState::as_it_is().count_only_while(is_timed);
}

detail::CountOnlyWhile::~CountOnlyWhile() { ThreadState::as_it_is().count_only_while(nullptr); }

ActivityGuard::ActivityGuard(std::shared_ptr<detail::Session> session, std::string name)
    : session_(std::move(session)), name_(std::move(name)) {
  session_->begin_activity(name_);
}

ActivityGuard::~ActivityGuard() {
  if (session_) session_->end_activity(name_);
}

Profiler::Profiler(const Options& options) : session_(detail::Session::create(options)) {}

Profiler::~Profiler() {
  if (session_) session_->close();
}

void Profiler::attach(std::string name, const torch::nn::Module& model) {
  session_->attach(detail::describe(std::move(name), model));
}

void Profiler::attach(std::string name, const torch::jit::Module& model) {
  session_->attach(detail::describe(std::move(name), model));
}

void Profiler::attach_count(const std::string& name, const std::filesystem::path& count) {
  session_->attach_count(name, count);
}

StepGuard Profiler::step(std::optional<std::string> kind) {
  session_->begin_step(std::move(kind));
  return StepGuard(session_);
}

ActivityGuard Profiler::activity(std::string_view name) { return {session_, std::string(name)}; }

void Profiler::on_step(std::function<void(const StepRecord&)> callback) {
  session_->on_step(std::move(callback));
}

const Options& Profiler::options() const { return session_->options(); }

std::optional<StepRecord> Profiler::last_step() const { return session_->last_step(); }

Report Profiler::report() { return session_->report(); }

void Profiler::close() { session_->close(); }

}  // namespace flopwatch

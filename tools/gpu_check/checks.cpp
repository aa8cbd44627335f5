#include "tools/gpu_check/checks.h"

#include <ostream>

#include "hooks/face.h"

namespace flopwatch::gpu_check {

std::vector<Check> all_checks(const Rig& rig) {
  std::vector<Check> checks = count_checks();
  std::ranges::move(timing_checks(rig), std::back_inserter(checks));
  return checks;
}

bool run(const std::vector<Check>& checks, std::ostream& out) {
  bool all_passed = true;
  for (const auto& [name, check] : checks) {
    Verdict verdict;
    try {
      verdict = check();
    } catch (const std::exception&) {
      verdict = {false, detail::current_error()};
    }
    all_passed &= verdict.passed;
    out << (verdict.passed ? "ok    " : "FAIL  ") << name << ": " << verdict.detail << '\n'
        << std::flush;
  }
  return all_passed;
}

}  // namespace flopwatch::gpu_check

#include "tools/gpu_check/checks.h"

#include <ostream>

#include "hooks/counted_call.h"

namespace flopwatch::gpu_check {

bool run(const Rig& rig, std::ostream& out) {
  bool all_passed = true;
  for (const std::vector<Check>& checks : {count_checks(), timing_checks(rig)}) {
    for (const auto& [name, check] : checks) {
      Finding finding;
      try {
        finding = check();
      } catch (const std::exception&) {
        finding = {false, detail::current_error()};
      }
      all_passed &= finding.passed;
      out << (finding.passed ? "ok    " : "FAIL  ") << name << ": " << finding.detail << '\n'
          << std::flush;
    }
  }
  return all_passed;
}

}  // namespace flopwatch::gpu_check

#include "flopwatch/report.h"

#include <algorithm>
#include <stdexcept>

namespace flopwatch {

const ModuleRecord& Report::module(std::string_view path) const {
  const auto found = std::ranges::find(modules, path, &ModuleRecord::path);
  if (found == modules.end()) {
    throw std::out_of_range("flopwatch: the report has no module \"" + std::string(path) + "\"");
  }
  return *found;
}

}  // namespace flopwatch

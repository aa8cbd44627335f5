#pragma once

#include <stdexcept>

namespace flopwatch::detail {

/// Says which file cannot be read, at which line, and why.
class BadFile : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace flopwatch::detail

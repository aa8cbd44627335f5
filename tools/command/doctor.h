#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace flopwatch::command {

struct DoctorArguments {
  std::string device = {};  ///< Empty for the current GPU, or else the CPU.
  bool measure = false;
  int64_t largest_size = 8192;  ///< Of the measured matrices.
};

/// Writes what flopwatch can do on this machine. Throws c10::Error for a device that cannot be
/// used.
void doctor(const DoctorArguments& arguments, std::ostream& out);

}  // namespace flopwatch::command

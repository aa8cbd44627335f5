#pragma once

#include <absl/container/flat_hash_map.h>

#include <set>
#include <span>

#include "profiler/cupti/library.h"
#include "profiler/cupti/records.h"

namespace flopwatch::detail::cupti {

/// Turns the bytes of CUPTI's buffers into records.
class RecordReader {
 public:
  /// `library` must outlive it.
  explicit RecordReader(const Library& library);

  /// The functions of a domain whose records `are_read`, or else those like `cudaGetDevice`.
  std::vector<uint32_t> functions(uint32_t domain, bool are_read) const;

  /// Adds to `records`. A buffer that cannot be read to its end counts as a dropped record.
  void read(std::span<uint8_t> buffer, Records& records);

 private:
  struct Kernel {
    Activity::Type type = Activity::Type::compute;
    const std::string* product_name = nullptr;
    const std::string* name = nullptr;
  };

  Kernel kernel_named(const char* name);
  const std::string* keep_product_name(std::string name);

  const Library& library_;
  // By function.
  std::vector<Effect> driver_effects_;
  std::vector<Effect> runtime_effects_;
  /// Records of one kernel share the string of its name.
  absl::flat_hash_map<const char*, Kernel> kernels_;
  std::set<std::string> product_names_;  ///< Never erased, since activities point to them.
};

}  // namespace flopwatch::detail::cupti

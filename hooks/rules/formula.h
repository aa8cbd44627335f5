// A part of a count that depends on values in tensors, such as the lengths of packed sequences.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace flopwatch::detail {

using Integers = std::vector<int64_t>;

/// The integers that one tensor gives.
struct Source {
  at::Tensor tensor;
  /// If set, it makes the integers from `tensor`, on that tensor's device.
  std::function<at::Tensor()> reduce = nullptr;
  uint64_t reduction = 0;  ///< Tells the ways to reduce one tensor apart.
  /// In a replay: which of its graph's block masks the fake `tensor` stands for.
  std::optional<size_t> mask_of_graph = std::nullopt;
};

/// It is given the integers of each source, and throws if they make no sense. It must hold no
/// tensor, since it may run steps later.
using Evaluate = std::function<int64_t(std::span<const Integers>)>;

struct Formula {
  std::vector<Source> sources;
  Evaluate evaluate;
  /// The result, if shapes alone tell it. It serves where the sources cannot be read.
  std::optional<int64_t> by_shapes = std::nullopt;
  /// The result if all rows are in use. `flopwatch.count`, which has no values, assumes it.
  std::optional<int64_t> at_most = std::nullopt;
};

}  // namespace flopwatch::detail

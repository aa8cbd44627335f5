// Reads the size of an attention call, in the argument conventions of ATen, flash-attn and
// xformers.
#pragma once

#include "hooks/rules/rule.h"

namespace flopwatch::detail {

/// How a family of kernels lays out its arguments.
struct AttentionKernel {
  /// (batch, heads, tokens, width) if set, else (batch, tokens, heads, width).
  bool heads_first;
  /// A causal flag pairs the last query with the last key, not the first with the first.
  bool aligns_last;
  /// The caller pads the width to a multiple of 8.
  bool is_padded;
  /// The values are as wide as the queries, and may have a layout of their own.
  bool has_one_width = false;
};

struct AttentionShape {
  int64_t pairs;  ///< Of a query and a key, over all heads and sequences, times any `factor`.
  int64_t key_width;
  int64_t value_width;
  Shape sizes = kNoShape;  ///< Heads in the batch, queries, keys and width, if all are alike.
  std::shared_ptr<const Formula> factor = nullptr;
  bool is_masked = false;  ///< See Arithmetic::is_masked.
};

AttentionShape attention_shape(const OpCall& call, const AttentionKernel& kernel);

}  // namespace flopwatch::detail

// The pairs of a query and a key that a mask leaves. They are counted on the mask's own device.
#pragma once

#include "hooks/rules/window.h"

namespace flopwatch::detail {

struct KeptPairs {
  Source source;  ///< It gives one integer.
  int64_t heads;  ///< Those in the batch that have a mask of their own. The others share them.
};

/// `mask` is broadcast to (..., queries, keys). It is boolean, or is added to the scores.
KeptPairs kept_by_tensor(const at::Tensor& mask, int64_t queries, int64_t keys,
                         const Window& window);

/// Of flex attention's block mask, whose parts are arguments of `call` under torch's names.
KeptPairs kept_by_tiles(const OpCall& call);

}  // namespace flopwatch::detail

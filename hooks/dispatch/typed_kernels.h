// Kernels with their op's own signature, for the ops that run so often that putting their arguments
// on a stack would show in the step time.
//
// LibTorch evicts our code from the caches between any two products. The functions on their path
// are marked `hot`, here and elsewhere, which packs them into few pages.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "hooks/dispatch/treatment.h"

namespace flopwatch::detail {

/// The key of all our kernels, and the keys to which they pass a call on.
inline constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;
inline constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, kKey);

/// Nothing if the op has none. It leaves the unusual calls to `boxed`, which serves any call.
std::optional<c10::KernelFunction> typed_kernel_for(const c10::OperatorHandle& op,
                                                    const Treatment& treatment,
                                                    const c10::KernelFunction& boxed);

}  // namespace flopwatch::detail

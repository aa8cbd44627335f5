// Follows the results of passes from op to op, until a backward reaches them.
//
// It takes a callback on each op of the loop's thread, so it is on only while some pass is watched.
// It does not look inside calls of models: their results derive from all their arguments.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "profiler/marking/verdict.h"

namespace flopwatch::detail::flow {

using Tensors = std::span<const at::Tensor>;

bool is_on();
/// The calls from now on are this pass's, or none that is watched. The first turns the flow on.
void set_source(std::optional<PassId> pass);
/// Forgets every tensor.
void turn_off();

/// The ops inside a call, a backward or an update are passed over.
void look_at_ops(bool looks);
/// After a model's call or compiled graph. `first_node` is the number that its first node had.
void note_call(Tensors inputs, Tensors results, uint64_t first_node);
/// After other work whose ops could not be seen.
void note_hidden_work(Tensors inputs, Tensors results);

/// The passes whose results a backward has reached since the last call.
std::vector<PassId> take_reached();

}  // namespace flopwatch::detail::flow

// A replay cannot tell the work of a library's op, or of one that reads lengths. Such an op still
// reaches the dispatcher when its graph runs, so it is counted there, and the replay says whose it
// is.
#pragma once

#include <c10/util/hash.h>

#include "flopwatch/work.h"
#include "hooks/recorder.h"

namespace flopwatch::detail {

/// Whether the thread's ops are hidden only because a replay stands for their graph.
inline bool is_hidden_by_graph(const ThreadState& thread) {
  return thread.graph == InGraph::replayed && thread.hidden == 1;
}

/// It is the same for a real call and for that call in a replay.
inline uint64_t hash_of_sizes(Values inputs) {
  uint64_t hash = 0;
  for (const c10::IValue& input : inputs) {
    if (!input.isTensor() || !address_of(input.toTensor()).storage) continue;
    for (const int64_t size : input.toTensor().unsafeGetTensorImpl()->sizes_default())
      hash = c10::hash_combine(hash, size);
  }
  return hash;
}

/// Around one call of such an op. `op` must last as long as the process.
class [[nodiscard]] LiveScope {
 public:
  LiveScope(const char* op, uint64_t sizes) noexcept {
    ++thread_.live;
    if (is_in_forward_) std::tie(thread_.graph, thread_.hidden) = std::pair(InGraph::observed, 0);
    // Only the tape's reader knows whether a replay stands for the running node.
    recorder::write([&](recorder::Pen& pen) {
      has_begun_ = is_in_forward_ || pen.at.pass != kNoPass;
      if (has_begun_) pen.append(tape::LiveBegan{op, sizes, is_in_forward_});
    });
  }
  LiveScope(const LiveScope&) = delete;
  LiveScope& operator=(const LiveScope&) = delete;
  ~LiveScope() {
    --thread_.live;
    if (has_begun_) recorder::append(tape::LiveEnded{});
    if (is_in_forward_) std::tie(thread_.graph, thread_.hidden) = std::pair(InGraph::replayed, 1);
  }

 private:
  ThreadState& thread_ = thread_state;
  const bool is_in_forward_ = is_hidden_by_graph(thread_);
  bool has_begun_ = false;
};

}  // namespace flopwatch::detail

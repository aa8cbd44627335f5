#include "hooks/lengths/reading.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <absl/container/flat_hash_map.h>

#include "hooks/dispatch/counted_call.h"

namespace flopwatch::detail {
namespace {

// Our own ops must not reach autograd, nor any mode of the user's.
struct Unobserved {
  HideProducts hidden = HideProducts();
  at::AutoDispatchBelowADInplaceOrView below_autograd;
  c10::impl::ExcludeDispatchKeyGuard below_modes{c10::python_ks};
};

Integers integers_in(const at::Tensor& on_host) {
  const Unobserved unobserved;
  const at::Tensor wide = on_host.to(at::kLong).contiguous();
  return {wide.const_data_ptr<int64_t>(), wide.const_data_ptr<int64_t>() + wide.numel()};
}

// What one step has read.
class ReadingsOfStep {
 public:
  /// The storage, the first byte, the sizes and strides, the version and the reduction.
  using Key = std::tuple<const void*, int64_t, Integers, uint32_t, uint64_t>;

  // Never destroyed: ops may run while the process exits.
  static ReadingsOfStep& instance() {
    static auto* readings = new ReadingsOfStep;
    return *readings;
  }

  std::shared_ptr<const Reading> find(uint64_t step, const Key& key) {
    Entries stale;  // Letting go of a storage may take Python's lock, so they outlast ours.
    const Lock lock(mutex_);
    if (std::exchange(step_, step) != step || entries_.size() >= kMaxEntries) stale.swap(entries_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : found->second.reading;
  }

  void add(const Key& key, const c10::Storage& storage, std::shared_ptr<const Reading> reading) {
    const Lock lock(mutex_);
    entries_.try_emplace(key, Entry{storage.getWeakStorageImpl(), std::move(reading)});
  }

 private:
  static constexpr size_t kMaxEntries = 4096;

  struct Entry {
    WeakStorage storage;
    std::shared_ptr<const Reading> reading;
  };
  using Entries = absl::flat_hash_map<Key, Entry>;

  Mutex mutex_;
  uint64_t step_ ABSL_GUARDED_BY(mutex_) = 0;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
};

// Nothing if a change of the tensor might not show in its version. Compiled code fills its buffers
// again without raising that.
std::optional<ReadingsOfStep::Key> key_of(const Source& source) {
  const at::Tensor& tensor = source.tensor;
  const c10::VariableVersion& version = tensor.unsafeGetTensorImpl()->version_counter();
  if (!version.enabled() || thread_state.graph != InGraph::none || is_compiled_node_running())
    return std::nullopt;
  Integers layout = tensor.sizes().vec();
  layout.insert(layout.end(), tensor.strides().begin(), tensor.strides().end());
  const auto [storage, byte] = address_of(tensor);
  return ReadingsOfStep::Key{storage, byte, layout, version.current_version(), source.reduction};
}

}  // namespace

std::shared_ptr<const Reading> Reading::of(const Source& source) {
  const at::Tensor& tensor = source.tensor;
  const Track* track = this_thread().track;
  if (!track || tensor.key_set().has(c10::DispatchKey::Python) || !HostCopy::is_possible(tensor))
    return nullptr;
  const bool is_free = tensor.is_cpu() && !source.reduce;
  const auto key = is_free ? std::nullopt : key_of(source);
  if (auto known = key ? ReadingsOfStep::instance().find(track->step, *key) : nullptr) return known;

  const Unobserved unobserved;
  auto reading = std::make_shared<const Reading>(source.reduce ? source.reduce() : tensor);
  if (key) ReadingsOfStep::instance().add(*key, tensor.storage(), reading);
  return reading;
}

Reading::Reading(const at::Tensor& integers) {
  if (integers.is_cpu()) {
    from_host_ = integers_in(integers);
  } else {
    copy_.emplace(integers);
  }
}

Integers Reading::get() const {
  if (!copy_) return from_host_;
  const at::Tensor* on_host = copy_->find();
  TORCH_CHECK(on_host, "its lengths have not come from the device");
  return integers_in(*on_host);
}

}  // namespace flopwatch::detail

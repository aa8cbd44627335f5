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
  /// The first byte, the sizes and strides, the version and the reduction.
  using Key = std::tuple<int64_t, Integers, uint32_t, uint64_t>;

  // Never destroyed: ops may run while the process exits.
  static ReadingsOfStep& instance() {
    static auto* readings = new ReadingsOfStep;
    return *readings;
  }

  bool has_read() const { return size_ > 0; }

  std::shared_ptr<const Reading> find(uint64_t step, const c10::Storage& storage, const Key& key) {
    Entries stale;  // Letting go of a storage may take Python's lock, so they outlast ours.
    const Lock lock(mutex_);
    if (std::exchange(step_, step) != step || size_ >= kMaxReadings) {
      stale.swap(entries_);
      size_ = 0;
    }
    const auto found = entries_.find(storage.unsafeGetStorageImpl());
    if (found == entries_.end()) return nullptr;
    const auto reading = found->second.readings.find(key);
    return reading == found->second.readings.end() ? nullptr : reading->second;
  }

  void add(const c10::Storage& storage, const Key& key, std::shared_ptr<const Reading> reading) {
    const Lock lock(mutex_);
    const auto [entry, is_new] =
        entries_.try_emplace(storage.unsafeGetStorageImpl(), Entry{storage.getWeakStorageImpl()});
    entry->second.readings[key] = std::move(reading);
    ++size_;
  }

  void forget(const void* storage) {
    const Lock lock(mutex_);
    if (const auto found = entries_.find(storage); found != entries_.end())
      found->second.readings.clear();
  }

 private:
  static constexpr size_t kMaxReadings = 4096;

  struct Entry {
    WeakStorage storage;
    absl::flat_hash_map<Key, std::shared_ptr<const Reading>> readings = {};
  };
  using Entries = absl::flat_hash_map<const void*, Entry>;

  Mutex mutex_;
  uint64_t step_ ABSL_GUARDED_BY(mutex_) = 0;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> size_ = 0;
};

// Nothing if a change of the tensor might not show in its version. Compiled code fills its buffers
// again without raising that.
std::optional<ReadingsOfStep::Key> key_of(const Source& source) {
  const at::Tensor& tensor = source.tensor;
  const c10::VariableVersion& version = tensor.unsafeGetTensorImpl()->version_counter();
  if (!version.enabled() || ThreadState::as_it_is().is_in_graph() || is_compiled_node_running())
    return std::nullopt;
  Integers layout = tensor.sizes().vec();
  layout.insert(layout.end(), tensor.strides().begin(), tensor.strides().end());
  return ReadingsOfStep::Key{address_of(tensor).byte, layout, version.current_version(),
                             source.reduction};
}

}  // namespace

std::shared_ptr<const Reading> Reading::of(const Source& source) {
  const at::Tensor& tensor = source.tensor;
  const Track* track = this_thread().track();
  if (!track || tensor.key_set().has(c10::DispatchKey::Python) || !HostCopy::is_possible(tensor))
    return nullptr;
  const bool is_free = tensor.is_cpu() && !source.reduce;
  const auto key = is_free ? std::nullopt : key_of(source);
  if (auto known =
          key ? ReadingsOfStep::instance().find(track->step, tensor.storage(), *key) : nullptr)
    return known;

  const Unobserved unobserved;
  auto reading = std::make_shared<const Reading>(source.reduce ? source.reduce() : tensor);
  if (key) ReadingsOfStep::instance().add(tensor.storage(), *key, reading);
  return reading;
}

bool Reading::are_any_kept() { return ReadingsOfStep::instance().has_read(); }

void Reading::forget(std::span<const at::Tensor> tensors) {
  for (const at::Tensor& tensor : tensors)
    ReadingsOfStep::instance().forget(address_of(tensor).storage);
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

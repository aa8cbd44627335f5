#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/NativeFunctions.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <mutex>

#include "tests/gpu/double/torch_backend.h"

namespace flopwatch::sim {
namespace {

// NOLINTBEGIN(readability-identifier-naming)
class Allocator final : public c10::DeviceAllocator {
 public:
  static Allocator& instance() {
    static auto* allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t size) override {
    const auto gpu = static_cast<c10::DeviceIndex>(current_stream(-1).gpu);
    auto* block = new Block{c10::GetDefaultCPUAllocator()->allocate(size), size, gpu};
    const std::scoped_lock lock(mutex_);
    bytes_[gpu].increase(size);
    return {block->memory.get(), block, release, {c10::kCUDA, gpu}};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    std::memcpy(to, from, size);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*gpu*/) override {}
  void resetPeakStats(c10::DeviceIndex gpu) override {
    const std::scoped_lock lock(mutex_);
    bytes_[gpu].reset_peak();
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex gpu) override {
    const std::scoped_lock lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes.front() = bytes_[gpu];
    return stats;
  }

 private:
  struct Block {
    c10::DataPtr memory;
    size_t size;
    c10::DeviceIndex gpu;
  };

  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    const std::scoped_lock lock(instance().mutex_);
    instance().bytes_[block->gpu].decrease(block->size);
  }

  std::mutex mutex_;
  std::array<c10::CachingAllocator::Stat, kGpus> bytes_;
};

class Hooks final : public at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*gpu*/) const override { return true; }
  int getNumGPUs() const override { return kGpus; }
  c10::DeviceIndex deviceCount() const override { return kGpus; }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetDefaultCPUAllocator();
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*gpu*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};
// NOLINTEND(readability-identifier-naming)

// Set while an op's tensors are carried to the CPU and back, which stands for no real copy.
thread_local bool is_computing = false;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CUDA);

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> /*pinned*/, std::optional<c10::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &Allocator::instance(), kKeys,
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                         std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::instance(), kKeys,
                                           c10::dtype_or_default(dtype));
}

at::Tensor as_cpu(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

at::Tensor& copy(at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  as_cpu(target).copy_(as_cpu(source));
  if (is_computing) return target;
  const Stream stream = current_stream((source.is_cuda() ? source : target).device().index());
  if (const double ms = settings().other_op_ms; ms > 0) {
    launch({.ms = ms, .stream = stream, .kind = Launch::Kind::copy});
  }
  if (target.is_cpu() && !non_blocking) synchronize(finish_of(stream));
  return target;
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): that is the op's signature.
const at::Tensor& resize_to(const at::Tensor& tensor, c10::IntArrayRef sizes,
                            std::optional<c10::MemoryFormat> /*format*/) {
  if (tensor.sizes() == sizes) return tensor;
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(
      at::empty(sizes, tensor.options()).storage());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

at::Tensor copy_and_resize(const at::Tensor& source, const at::Tensor& target) {
  return resize_to(target, source.sizes(), std::nullopt).copy_(source);
}

c10::Scalar item(const at::Tensor& tensor) { return tensor.cpu().item(); }

void compute_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  const bool is_product = name.ends_with("mm") || name.find("conv") != std::string::npos;
  const double ms = is_product ? settings().product_ms : settings().other_op_ms;
  c10::DeviceIndex gpu = -1;
  for (const c10::IValue& value : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (value.isTensor() && value.toTensor().is_cuda()) gpu = value.toTensor().device().index();
  }
  const char* kernel = is_product ? "nvjet_tst_128x256_64x4_1x2_h_bz_coopA_TNT" : "_Z4workPf";
  if (ms > 0) launch({.ms = ms, .stream = current_stream(gpu), .name = kernel});
  is_computing = true;
  const auto finish = c10::make_scope_exit([] { is_computing = false; });
  at::native::cpu_fallback(op, stack);
}

// NOLINTBEGIN(bugprone-throwing-static-initialization)
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  c10::SetAllocator(c10::kCUDA, &Allocator::instance());
  at::CUDAHooksRegistry()->Register("CUDAHooks", [](auto) { return std::make_unique<Hooks>(); });
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize_to);
  library.impl("copy_", copy);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("_local_scalar_dense", item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  for (const char* op : {"convolution", "convolution_backward"}) {  // Or they look for cuDNN.
    library.impl(op, torch::CppFunction::makeFromBoxedFunction<compute_on_cpu>());
  }
}

TORCH_LIBRARY_IMPL(_, CUDA, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<compute_on_cpu>());
}
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace

void reset_peak_memory() { Allocator::instance().resetPeakStats(0); }

int64_t peak_memory() {
  return Allocator::instance().getDeviceStats(0).allocated_bytes.front().peak;
}

}  // namespace flopwatch::sim

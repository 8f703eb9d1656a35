// A "cuda" backend for the build-only torch, so that an extension's kernels can be launched.
//
// Tensors lie in pinned host memory, which both the CPU and a (simulated) GPU can reach. Every op
// of torch's own falls back to the CPU, so only an extension's kernels prove anything.

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/hip/HIPGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/Resize.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/hip/HIPException.h>
#include <c10/hip/HIPStream.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <mutex>

namespace {

const c10::Device DEVICE(c10::kCUDA, 0);
thread_local hipStream_t current_stream = nullptr;

void wait_for_kernels() {
    hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
    if (current_stream) C10_CUDA_CHECK(hipStreamIsCapturing(current_stream, &capture));
    if (capture == hipStreamCaptureStatusNone) C10_CUDA_CHECK(hipDeviceSynchronize());
}

// Freed blocks are used again, because pinning is slow. A new tensor starts as NaNs.
struct PinnedAllocator final : c10::Allocator {
    struct Block {
        void* data;
        size_t size;
    };
    static inline std::mutex mutex;
    static inline auto& spare = *new std::multimap<size_t, Block*>;

    static void release(void* context) {
        std::lock_guard lock(mutex);
        auto* block = static_cast<Block*>(context);
        spare.emplace(block->size, block);
    }

    c10::DataPtr allocate(size_t size) override {
        wait_for_kernels();  // one may still be using a spare block
        std::lock_guard lock(mutex);
        size = (size + 4096) / 4096 * 4096;
        Block* block;
        if (auto found = spare.extract(size)) {
            block = found.mapped();
        } else {
            block = new Block{nullptr, size};
            C10_CUDA_CHECK(hipHostMalloc(&block->data, size, hipHostMallocDefault));
        }
        std::memset(block->data, 0xff, size);
        return {block->data, block, release, DEVICE};
    }

    void copy_data(void* to, const void* from, size_t size) const override {
        wait_for_kernels();
        std::memcpy(to, from, size);
    }
} allocator;

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
    c10::Device exchangeDevice(c10::Device) const override { return DEVICE; }
    c10::Device getDevice() const override { return DEVICE; }
    c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, DEVICE); }
    c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
    c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
    void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
    void block(void*, const c10::Stream&) const override {}
};

at::Tensor on_cpu(const at::Tensor& tensor) {
    if (!tensor.is_cuda()) return tensor;
    return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options().device(c10::kCPU));
}

const c10::DispatchKeySet KEYS(c10::DispatchKey::CUDA);

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
    return at::detail::empty_generic(size, &allocator, KEYS, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
    return at::detail::empty_strided_generic(size, stride, &allocator, KEYS, c10::dtype_or_default(dtype));
}

at::Tensor& copy_(at::Tensor& to, const at::Tensor& from, bool) {
    wait_for_kernels();
    on_cpu(to).copy_(on_cpu(from));
    return to;
}

const at::Tensor& resize_(const at::Tensor& self, at::IntArrayRef size, std::optional<at::MemoryFormat> format) {
    wait_for_kernels();
    return at::native::resize_(self, size, format);
}

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
    return to.resize_(from.sizes()).copy_(from);
}

at::Scalar item(const at::Tensor& self) {
    wait_for_kernels();
    return on_cpu(self).item();
}

void fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    // An op with no tensor among its arguments is told its device instead.
    auto arguments = stack->end() - op.schema().arguments().size();
    bool creates = false;
    for (auto it = arguments; it != stack->end(); ++it) {
        if (it->isGenerator()) *it = c10::IValue();
        creates |= it->isDevice() && it->toDevice().is_cuda();
    }
    at::native::cpu_fallback(op, stack);
    for (auto it = stack->end() - op.schema().returns().size(); creates && it != stack->end(); ++it)
        if (it->isTensor()) *it = it->toTensor().to(DEVICE);
}

}  // namespace

namespace at {

// torch looks for it by this name.
struct CUDAHooks final : CUDAHooksInterface {
    CUDAHooks(CUDAHooksArgs) {}
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasCUDA() const override { return true; }
    bool hasROCM() const override { return true; }
    bool hasPrimaryContext(DeviceIndex) const override { return true; }
    DeviceIndex current_device() const override { return 0; }
    DeviceIndex getCurrentDevice() const override { return 0; }
    DeviceIndex deviceCount() const override { return 1; }
    int getNumGPUs() const override { return 1; }
    Allocator* getCUDADeviceAllocator() const override { return &allocator; }
    Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
    const Generator& getDefaultGenerator(DeviceIndex) const override { return cuda::detail::getDefaultCUDAGenerator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

CUDAGeneratorImpl::CUDAGeneratorImpl(DeviceIndex)
    : GeneratorImpl(DEVICE, KEYS), state_(c10::make_intrusive<CUDAGeneratorState>()) {}
c10::DeviceType CUDAGeneratorImpl::device_type() { return kCUDA; }
void CUDAGeneratorImpl::set_current_seed(uint64_t seed) { state_->seed_ = seed, set_offset(0); }
void CUDAGeneratorImpl::set_offset(uint64_t offset) { state_->philox_offset_per_thread_ = offset; }
uint64_t CUDAGeneratorImpl::get_offset() const { return state_->philox_offset_per_thread_; }
uint64_t CUDAGeneratorImpl::current_seed() const { return state_->seed_; }
uint64_t CUDAGeneratorImpl::seed() { return current_seed(); }
PhiloxCudaState CUDAGeneratorImpl::philox_cuda_state(uint64_t increment) {
    const uint64_t offset = get_offset();
    set_offset(offset + (increment + 3) / 4 * 4);
    return {current_seed(), offset};
}
#define NOT_HERE { TORCH_CHECK(false, "the rig's torch has no ", __func__); }
void CUDAGeneratorImpl::set_state(const c10::TensorImpl&) NOT_HERE
c10::intrusive_ptr<c10::TensorImpl> CUDAGeneratorImpl::get_state() const NOT_HERE
void CUDAGeneratorImpl::graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl>&) NOT_HERE
c10::intrusive_ptr<c10::GeneratorImpl> CUDAGeneratorImpl::graphsafe_get_state() const NOT_HERE
CUDAGeneratorImpl* CUDAGeneratorImpl::clone_impl() const NOT_HERE

namespace cuda {
const Generator& detail::getDefaultCUDAGenerator(DeviceIndex) {
    static const Generator& generator = *new Generator(make_generator<CUDAGeneratorImpl>(0));
    return generator;
}
hipDeviceProp_t* getCurrentDeviceProperties() {
    static hipDeviceProp_t properties;
    C10_CUDA_CHECK(hipGetDeviceProperties(&properties, 0));
    return &properties;
}
hipDeviceProp_t* getDeviceProperties(DeviceIndex) { return getCurrentDeviceProperties(); }
int warp_size() { return getCurrentDeviceProperties()->warpSize; }
}  // namespace cuda
}  // namespace at

namespace c10::cuda {
hipStream_t CUDAStream::stream() const { return current_stream; }
CUDAStream getCurrentCUDAStream(DeviceIndex) { return CUDAStream(Stream(Stream::DEFAULT, DEVICE)); }
CUDAStream getDefaultCUDAStream(DeviceIndex) { return getCurrentCUDAStream(); }
DeviceIndex device_count() noexcept { return 1; }
DeviceIndex current_device() { return 0; }
DeviceIndex ExchangeDevice(DeviceIndex) { return 0; }
DeviceIndex MaybeExchangeDevice(DeviceIndex) { return 0; }
void set_device(DeviceIndex, bool) {}
hipError_t GetDevice(DeviceIndex* device) { return *device = 0, hipSuccess; }
hipError_t SetDevice(DeviceIndex, bool) { return hipSuccess; }
hipError_t MaybeSetDevice(DeviceIndex) { return hipSuccess; }
void c10_cuda_check_implementation(int32_t error, const char*, const char*, uint32_t, bool) {
    TORCH_CHECK(!error, "HIP error: ", hipGetErrorString(hipError_t(error)));
}
}  // namespace c10::cuda

// For the Python side.
extern "C" {
int host_tensors_open(char* name, char* arch, int* units, int* wave_size) {
    hipDeviceProp_t properties;
    if (const hipError_t error = hipGetDeviceProperties(&properties, 0)) return error;
    std::strcpy(name, properties.name);
    std::strcpy(arch, properties.gcnArchName);
    *units = properties.multiProcessorCount, *wave_size = properties.warpSize;
    return 0;
}
void host_tensors_seed(uint64_t seed) { at::Generator(at::cuda::detail::getDefaultCUDAGenerator()).set_current_seed(seed); }
void host_tensors_use_stream(hipStream_t stream) { current_stream = stream; }
}

TORCH_LIBRARY_IMPL(aten, CUDA, m) {
    m.impl("empty.memory_format", empty);
    m.impl("empty_strided", empty_strided);
    m.impl("copy_", copy_);
    m.impl("resize_", resize_);
    m.impl("_copy_from_and_resize", copy_from_and_resize);
    m.impl("_local_scalar_dense", item);
    m.impl("as_strided", at::native::as_strided_tensorimpl);
    m.impl("view", at::native::view);
    m.impl("_reshape_alias", at::native::_reshape_alias);
    m.impl("unfold", at::native::unfold);
    m.impl("view_as_real", at::native::view_as_real);
    m.impl("view_as_complex", at::native::view_as_complex);
    // These are written once for all devices, and end in a table that has no entry for this one.
    for (const char* name : {"convolution", "_index_put_impl_", "index.Tensor", "native_layer_norm"})
        m.impl(name, torch::CppFunction::makeFromBoxedFunction<fallback>());
}

TORCH_LIBRARY_IMPL(_, CUDA, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<fallback>()); }

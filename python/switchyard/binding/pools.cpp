// See pools.hpp.
#include "pools.hpp"

#include "backend.hpp"

#include <torch/csrc/utils/pybind.h>

namespace switchyard
{
namespace
{

constexpr uint64_t NOT_LOOKED = UINT64_MAX;
std::atomic<uint64_t> allocation_count{ 1 };

template <class... Arguments> int call_driver(const char *name, Arguments... arguments)
{
    auto function = reinterpret_cast<int (*)(Arguments...)>(sw_gpu_driver_symbol(name));

    return function ? function(arguments...) : 1;
}

// PyTorch sets a thread's device lazily, so its context may not be current.
class PrimaryContext
{
  public:
    explicit PrimaryContext(int device) : device_(device)
    {
        void *context = nullptr;

        retained_ = !call_driver("cuDevicePrimaryCtxRetain", &context, device);
        pushed_ = retained_ && !call_driver("cuCtxPushCurrent_v2", context);
    }
    PrimaryContext(const PrimaryContext &) = delete;
    ~PrimaryContext()
    {
        void *context = nullptr;

        if (pushed_)
            call_driver("cuCtxPopCurrent_v2", &context);
        if (retained_)
            call_driver("cuDevicePrimaryCtxRelease_v2", device_);
    }
    explicit operator bool() const
    {
        return pushed_;
    }

  private:
    const int device_;
    bool retained_, pushed_;
};

// A backend may end on any thread, and after the interpreter.
void drop_with_gil(py::object *state)
{
    if (Py_IsInitialized()) {
        py::gil_scoped_acquire gil;
        *state = py::object();
    }
    state->release();
    delete state;
}

} // namespace

void *allocate_segment(size_t size, int device, void *)
{
    PrimaryContext context(device);
    void *address = nullptr;

    if (context && !sw_gpu_mem_alloc(&address, size))
        allocation_count++;
    return address;
}

// PyTorch counts on a free to wait for the GPU, as cudaFree does.
void free_segment(void *address, size_t, int device, void *)
{
    if (PrimaryContext context{ device }) {
        call_driver("cuCtxSynchronize");
        sw_gpu_mem_free(address);
    }
}

py::object Pools::in_python()
{
    if (!state_) {
        py::object made = py::module_::import("switchyard.pools").attr("Pools")();

        // The import may have let another thread in.
        if (!state_) {
            state_.reset(new py::object(std::move(made)), drop_with_gil);
            seen_ = NOT_LOOKED;
        }
    }
    return *state_;
}

void Pools::catch_up(Backend &backend)
{
    uint64_t seen = seen_, count = allocation_count;

    if (!seen || seen == count)
        return;
    auto comm = backend.communicator();
    py::gil_scoped_acquire gil;
    state_->attr("catch_up")(uintptr_t(comm->handle));
    seen_ = count;
}

bool Backend::supportsTensorAlloc(c10::DeviceIndex)
{
    return supportsCoalescing();
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options)
{
    TORCH_CHECK_VALUE(options.device().is_cuda(), "allocate_tensor takes a CUDA device, not ",
                      options.device());
    py::gil_scoped_acquire gil;

    return pools.in_python()
        .attr("allocate")(size, c10::typeMetaToScalarType(options.dtype()), options.device())
        .cast<at::Tensor>();
}

} // namespace switchyard

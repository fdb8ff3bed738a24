// torch.ops.switchyard: blocking and stream calls that need no Work. ops.py has their contracts.
//
// The kernels take only tensors that the library can use as they are. Others go to the backend's
// methods, or for the fused call to Python, which convert them or say what is wrong.
#include "call.hpp"

#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

namespace switchyard
{
namespace operators
{
namespace
{

using at::Tensor;
using GroupName = std::string_view;

constexpr const char *ALL_REDUCE = "switchyard::all_reduce";
constexpr const char *ALL_GATHER = "switchyard::all_gather";
constexpr const char *REDUCE_SCATTER = "switchyard::reduce_scatter";
constexpr const char *RMSNORM = "switchyard::all_reduce_rmsnorm";

c10::intrusive_ptr<c10d::ProcessGroup> resolve(GroupName name)
{
    return c10d::resolve_process_group(std::string(name));
}

// NULL if the group has none for this kind of device.
Backend::Pointer backend_for(GroupName name, const Tensor &tensor)
{
    auto group = resolve(name);

    try {
        return group->getBackend(tensor.device().type());
    } catch (const c10::Error &) {
        return nullptr;
    }
}

// It may be a wrapper, as with TORCH_DISTRIBUTED_DEBUG=DETAIL.
Backend::Pointer our_backend_for(const char *title, GroupName name, const Tensor &tensor)
{
    auto backend = backend_for(name, tensor);

    TORCH_CHECK_VALUE(backend && (typeid(*backend) == typeid(Backend) ||
                                  backend->getBackendName() == "switchyard"),
                      title, ": the backend of the process group '", name, "' for ",
                      tensor.device().type(),
                      " is not switchyard; make a group with new_group(backend=\"switchyard\")");
    return backend;
}

bool is_usable(const Tensor &tensor)
{
    return is_plain(tensor) && has_memory(tensor);
}

// NULL unless calls may go past the backend's methods.
Backend *unwrapped(const Backend::Pointer &backend)
{
    auto *ours = dynamic_cast<Backend *>(backend.get());

    return ours && !ours->is_coalescing() ? ours : nullptr;
}

// Make one of the library's calls as a blocking Call does.
template <class Function, class... Arguments>
void run(Backend &backend, const char *title, c10::Device device, Function function,
         Arguments... args)
{
    auto comm = backend.communicator();

    Completer::await_turn();
    if (device.is_cpu()) {
        auto earlier = comm->listed(false);

        check(function(comm->handle, args..., nullptr), title);
        comm->finish(earlier);
    } else {
        c10::DeviceGuard guard(device);
        sw_call_options options{};

        backend.side_stream(device);
        options.size = sizeof options;
        options.flags = SW_CALL_STREAM;
        options.stream = native_stream(current_stream(device));
        check(function(comm->handle, args..., &options), title);
        comm->reap();
    }
    backend.count_call();
}

template <class Options> Options blocking()
{
    Options options;

    options.asyncOp = false;
    return options;
}

void refuse_gradients(const char *title, const Tensor &tensor)
{
    TORCH_CHECK_VALUE(!(tensor.requires_grad() && at::GradMode::is_enabled()) &&
                          !tensor._fw_grad(0).defined(),
                      title, " has no gradients; use torch.no_grad(), or detach the tensor");
}

void mark_overwritten(const Tensor &tensor)
{
    tensor.unsafeGetTensorImpl()->bump_version();
}

// The next functions also serve meta tensors, whose sizes may be symbolic.

Tensor make_sum(const Tensor &x, GroupName)
{
    refuse_gradients(ALL_REDUCE, x);
    return at::empty_symint(x.sym_sizes(), x.options());
}

Tensor make_gathered(const Tensor &x, GroupName name)
{
    auto sizes = x.dim() ? x.sym_sizes().vec() : std::vector<c10::SymInt>{ 1 };

    refuse_gradients(ALL_GATHER, x);
    sizes[0] *= resolve(name)->getSize();
    return at::empty_symint(sizes, x.options());
}

Tensor make_scattered(const Tensor &x, GroupName name)
{
    auto sizes = x.sym_sizes().vec();
    int ranks = resolve(name)->getSize();

    refuse_gradients(REDUCE_SCATTER, x);
    TORCH_CHECK_VALUE(x.dim() && (sizes[0] % ranks).sym_eq(0).expect_true(__FILE__, __LINE__),
                      REDUCE_SCATTER, ": the rows of a tensor of shape ", x.sym_sizes(),
                      " cannot be shared equally among ", ranks, " ranks");
    sizes[0] /= ranks;
    return at::empty_symint(sizes, x.options());
}

void check_all_reduce_(Tensor &x, GroupName)
{
    refuse_gradients(ALL_REDUCE, x);
}

void check_all_reduce_rmsnorm_(Tensor &x, Tensor &residual, const Tensor &weight, double, GroupName,
                               int64_t)
{
    refuse_gradients(RMSNORM, x);
    refuse_gradients(RMSNORM, residual);
    refuse_gradients(RMSNORM, weight);
}

void sum_into(const Tensor &out, const Tensor &x, GroupName name)
{
    auto backend = our_backend_for(ALL_REDUCE, name, x);

    if (Backend *ours = unwrapped(backend); ours && is_usable(x)) {
        Reduction sum(ALL_REDUCE, x, c10d::ReduceOp::SUM);

        return run(*ours, ALL_REDUCE, x.device(), sw_all_reduce, x.const_data_ptr(), out.data_ptr(),
                   sum.in(x), sum.type, sum.op);
    }
    // The backend refuses a tensor with no memory, which a copy would read.
    Tensors tensors{ out.is_same(x) || !has_memory(x) ? x : out.copy_(x) };
    backend->allreduce(tensors, blocking<c10d::AllreduceOptions>());
}

void all_reduce_(Tensor &x, GroupName name)
{
    check_all_reduce_(x, name);
    mark_overwritten(x);
    sum_into(x, x, name);
}

Tensor all_reduce(const Tensor &x, GroupName name)
{
    Tensor out = make_sum(x, name);

    sum_into(out, x, name);
    return out;
}

Tensor all_gather(const Tensor &x, GroupName name)
{
    auto backend = our_backend_for(ALL_GATHER, name, x);
    Tensor input = x, out = make_gathered(x, name);
    Elements elements = Elements::of(x);

    if (Backend *ours = unwrapped(backend); ours && is_usable(x))
        run(*ours, ALL_GATHER, x.device(), sw_all_gather, x.const_data_ptr(), out.data_ptr(),
            elements.in(x), elements.type);
    else
        backend->_allgather_base(out, input, blocking<c10d::AllgatherOptions>());
    return out;
}

Tensor reduce_scatter(const Tensor &x, GroupName name)
{
    auto backend = our_backend_for(REDUCE_SCATTER, name, x);
    Tensor input = x, out = make_scattered(x, name);
    Reduction sum(REDUCE_SCATTER, x, c10d::ReduceOp::SUM);

    if (Backend *ours = unwrapped(backend); ours && is_usable(x))
        run(*ours, REDUCE_SCATTER, x.device(), sw_reduce_scatter, x.const_data_ptr(),
            out.data_ptr(), sum.in(out), sum.type, sum.op);
    else
        backend->_reduce_scatter_base(out, input, blocking<c10d::ReduceScatterOptions>());
    return out;
}

// Whether rmsnorm_call.py would have nothing to convert, cut or refuse.
bool is_ordinary(const Tensor &x, const Tensor &residual, const Tensor &weight, int64_t flags)
{
    auto dtype = x.scalar_type();
    auto fits = [&](const Tensor &tensor, at::IntArrayRef sizes) {
        return tensor.scalar_type() == dtype && tensor.device() == x.device() &&
               tensor.sizes() == sizes && is_usable(tensor);
    };

    return (dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf) && x.dim() &&
           x.size(-1) && is_usable(x) && fits(weight, x.size(-1)) &&
           (!residual.defined() || fits(residual, x.sizes())) &&
           !(flags & ~int64_t(SW_RMSNORM_ONE_PLUS_WEIGHT));
}

void run_rmsnorm(Backend &backend, const Tensor &x, const Tensor &residual, const Tensor &weight,
                 double eps, int64_t flags, const Tensor &out, const Tensor &residual_out)
{
    sw_rmsnorm_args args{};

    args.size = sizeof args;
    args.hidden = size_t(x.size(-1));
    args.tokens = size_t(x.numel()) / args.hidden;
    args.type = Elements::of(x).type;
    args.eps = float(eps);
    args.flags = uint64_t(flags);
    args.x = x.const_data_ptr();
    args.residual = residual.defined() ? residual.const_data_ptr() : nullptr;
    args.weight = weight.const_data_ptr();
    args.out = out.data_ptr();
    args.residual_out = residual_out.data_ptr();
    run(backend, RMSNORM, x.device(), sw_all_reduce_rmsnorm, &args);
}

void all_reduce_rmsnorm_(Tensor &x, Tensor &residual, const Tensor &weight, double eps,
                         GroupName name, int64_t flags)
{
    auto backend = backend_for(name, x);

    check_all_reduce_rmsnorm_(x, residual, weight, eps, name, flags);
    if (Backend *ours = unwrapped(backend); ours && is_ordinary(x, residual, weight, flags)) {
        mark_overwritten(x);
        mark_overwritten(residual);
        return run_rmsnorm(*ours, x, residual, weight, eps, flags, x, residual);
    }
    py::gil_scoped_acquire gil;
    py::module_::import("switchyard.ops")
        .attr("_rmsnorm_in_place")(x, residual, weight, eps, name, flags);
}

std::tuple<Tensor, Tensor> all_reduce_rmsnorm(const Tensor &x, const std::optional<Tensor> &given,
                                              const Tensor &weight, double eps, GroupName name,
                                              int64_t flags)
{
    auto backend = backend_for(name, x);
    Tensor residual = given.value_or(Tensor());

    if (Backend *ours = unwrapped(backend); ours && is_ordinary(x, residual, weight, flags)) {
        Tensor out = at::empty(x.sizes(), x.options());
        Tensor residual_out = at::empty(x.sizes(), x.options());

        run_rmsnorm(*ours, x, residual, weight, eps, flags, out, residual_out);
        return { std::move(out), std::move(residual_out) };
    }
    py::gil_scoped_acquire gil;
    return py::module_::import("switchyard.fusion")
        .attr("_run")(x, residual, weight, eps, name, flags)
        .cast<std::tuple<Tensor, Tensor>>();
}

template <class Kernel, class Shapes>
void define(torch::Library &library, const std::string &name, const char *signature, Kernel kernel,
            Shapes shapes)
{
    using c10::DispatchKey;

    library.def((name + signature).c_str(), { at::Tag::pt2_compliant_tag });
    library.impl(name.c_str(), torch::dispatch(DispatchKey::CPU, kernel));
    library.impl(name.c_str(), torch::dispatch(DispatchKey::CUDA, kernel));
    library.impl(name.c_str(), torch::dispatch(DispatchKey::Meta, shapes));
    // The kernels refuse gradients themselves, which is quicker than the default's boxed call.
    library.impl(name.c_str(),
                 torch::dispatch(DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

} // namespace

TORCH_LIBRARY_FRAGMENT(switchyard, library)
{
    constexpr const char *OUT_OF_PLACE = "(Tensor x, str group_name) -> Tensor";

    define(library, "all_reduce_", "(Tensor(a!) x, str group_name) -> ()", all_reduce_,
           check_all_reduce_);
    define(library, "all_reduce", OUT_OF_PLACE, all_reduce, make_sum);
    define(library, "all_gather", OUT_OF_PLACE, all_gather, make_gathered);
    define(library, "reduce_scatter", OUT_OF_PLACE, reduce_scatter, make_scattered);
    define(library, "all_reduce_rmsnorm_",
           "(Tensor(a!) x, Tensor(b!) residual, Tensor weight, float eps, str group_name, "
           "int flags) -> ()",
           all_reduce_rmsnorm_, check_all_reduce_rmsnorm_);
    // fusion.py defines this one, with its gradients, since it works without the binding too.
    for (auto key : { c10::DispatchKey::CPU, c10::DispatchKey::CUDA })
        library.impl("all_reduce_rmsnorm", torch::dispatch(key, all_reduce_rmsnorm));
}

} // namespace operators
} // namespace switchyard

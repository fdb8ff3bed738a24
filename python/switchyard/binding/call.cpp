// From tensors and options to the library's arguments.
#include "call.hpp"

namespace switchyard
{
namespace
{

std::optional<sw_type> type_of(at::ScalarType dtype)
{
    return types[size_t(c10::toRealValueType(dtype))];
}

at::Tensor empty_row(int64_t count, const at::Tensor &like)
{
    return at::empty({ count }, like.options());
}

at::Tensor plain_copy(const at::Tensor &tensor)
{
    at::AutoDispatchBelowADInplaceOrView below_autograd;

    return at::empty(tensor.sizes(), tensor.options()).copy_(tensor);
}

at::Tensor premultiplier(const at::Tensor &tensor, const c10d::ReduceOp &reduce_op)
{
    auto *factor = static_cast<c10d::NCCLPreMulSumSupplement *>(reduce_op.supplement_.get());
    auto dtype = c10::toRealValueType(tensor.scalar_type());

    TORCH_CHECK_VALUE(factor, "PREMUL_SUM has no factor");
    if (!factor->tensor_factor.defined())
        return at::scalar_tensor(factor->double_factor, at::kDouble).to(dtype);
    const at::Tensor &given = factor->tensor_factor;
    // It has not come through PyTorch's dispatcher, so only a subclass itself knows its value.
    bool is_subclass = given.key_set().has(c10::DispatchKey::Python);
    TORCH_CHECK_VALUE(is_subclass || has_memory(given), "the factor of PREMUL_SUM has no memory");
    return (is_plain(given) && !is_subclass ? given : plain_copy(given))
        .to(tensor.is_cpu() ? at::kCPU : given.device(), dtype);
}

int64_t total_count(at::TensorList tensors)
{
    int64_t count = 0;

    for (auto &tensor : tensors)
        count += tensor.numel();
    return count;
}

// Copy between tensors and their places in `packed`. Small tensors cost far less by memcpy than
// through PyTorch's dispatcher.
void copy_packed(const at::Tensor &packed, at::TensorList tensors, bool into_packed)
{
    int64_t offset = 0;

    for (auto &tensor : tensors) {
        if (packed.is_cpu() && is_plain(tensor) && tensor.numel()) {
            void *place = static_cast<char *>(packed.data_ptr()) + offset * packed.itemsize();

            memcpy(into_packed ? place : tensor.data_ptr(),
                   into_packed ? tensor.const_data_ptr() : place, tensor.nbytes());
        } else {
            at::Tensor place = packed.narrow(0, offset, tensor.numel()).view(tensor.sizes());

            into_packed ? place.copy_(tensor) : tensor.copy_(place);
        }
        offset += tensor.numel();
    }
}

} // namespace

bool is_plain(const at::Tensor &tensor)
{
    return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
           !tensor._is_zerotensor();
}

bool has_memory(const at::Tensor &tensor)
{
    if (!tensor.numel() || tensor._is_zerotensor())
        return tensor.has_storage();
    if (!tensor.has_storage() ||
        !tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks())
        return false;
    int64_t last = tensor.storage_offset();
    for (int64_t dim = 0; dim < tensor.dim(); dim++)
        last += (tensor.size(dim) - 1) * tensor.stride(dim);
    return (last + 1) * tensor.itemsize() <= tensor.storage().nbytes();
}

bool prefers_rooted_calls(at::TensorList blocks)
{
    constexpr size_t MOST_RANKS = 8, SMALLEST_BLOCK = 128 << 10;

    return blocks.size() <= MOST_RANKS &&
           total_count(blocks) * blocks[0].itemsize() >= blocks.size() * SMALLEST_BLOCK;
}

std::vector<size_t> uneven_counts(at::TensorList blocks, Elements elements)
{
    std::vector<size_t> counts;

    if (std::any_of(blocks.begin(), blocks.end(),
                    [&](auto &block) { return block.numel() != blocks[0].numel(); }))
        for (auto &block : blocks)
            counts.push_back(elements.in(block));
    return counts;
}

Elements Elements::of(const at::Tensor &tensor)
{
    sw_type type = type_of(tensor.scalar_type()).value_or(SW_U8);

    return { type, tensor.itemsize() / sw_type_size(type) };
}

Reduction::Reduction(const char *name, const at::Tensor &tensor, const c10d::ReduceOp &reduce_op)
    : Elements(of(tensor))
{
    // In the order of ReduceOp. For bool, a sum is "or" and a product is "and".
    static constexpr sw_op ops[] = { SW_SUM,  SW_AVG, SW_PROD, SW_MIN,       SW_MAX,
                                     SW_BAND, SW_BOR, SW_BXOR, SW_PREMUL_SUM };
    auto dtype = tensor.scalar_type();

    TORCH_CHECK_VALUE(reduce_op.op_ < std::size(ops), name, ": unknown ReduceOp");
    TORCH_CHECK_TYPE(type_of(dtype), name, " cannot reduce tensors of dtype ", dtype);
    op = ops[reduce_op.op_];
    bool scales = op == SW_AVG || op == SW_PREMUL_SUM;
    TORCH_CHECK_TYPE(dtype != at::kBool || !scales, name, " cannot average or scale bool tensors");
    TORCH_CHECK_VALUE(!tensor.is_complex() || op == SW_SUM || scales, name,
                      " can only sum or average complex tensors");
    if (dtype == at::kBool && op == SW_SUM)
        op = SW_MAX;
    if (op == SW_PREMUL_SUM) {
        TORCH_CHECK_TYPE(!at::isIntegralType(dtype, true), name,
                         ": PREMUL_SUM takes floating tensors, not ", dtype);
        scalar = premultiplier(tensor, reduce_op);
    }
}

Call::Call(Backend &backend, c10d::OpType type, const char *title, at::TensorList inputs,
           CallOptions call_options)
    : name(title), backend_(backend), comm_(backend.communicator()), options_(call_options),
      device_(inputs.empty() ? at::kCPU : inputs[0].device())
{
    Completer::await_turn();
    for (auto &tensor : inputs)
        expect(tensor);
    if (device_.is_cpu()) {
        auto work = c10::make_intrusive<HostWork>(comm_, type, name, inputs);

        host_ = work.get();
        host_->timeout = call_options.timeout;
        work_ = std::move(work);
        if (!call_options.async)
            earlier_ = comm_->listed(false);
        return;
    }
    TORCH_CHECK_VALUE(device_.is_cuda(), name, " takes CPU and CUDA tensors, not ", device_);
    guard_.reset_device(device_);
    c10::Stream side = backend.side_stream(device_);
    grouped_ = backend.is_coalescing();
    auto work = c10::make_intrusive<StreamWork>(
        comm_, type, name, inputs, call_options.async || grouped_ ? side : current_stream(device_));
    stream_ = work.get();
    stream_->timeout = call_options.timeout;
    stream_->is_returned = call_options.async || grouped_;
    work_ = std::move(work);
}

// After an exception, the calls that did start still need their buffers.
Call::~Call()
{
    if (!work_ || std::none_of(work_->requests.begin(), work_->requests.end(),
                               [](sw_request *request) { return request; }))
        return;
    sw_comm_revoke(comm_->handle);
    sw_wait_all(work_->requests.data(), work_->requests.size());
}

void Call::expect(const at::Tensor &tensor) const
{
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided, name, " takes dense tensors, not ",
                      tensor.layout());
    TORCH_CHECK_VALUE(!tensor.is_nested(), name, " takes dense tensors, not nested ones");
    TORCH_CHECK_VALUE(tensor.device() == device_, name, ": one tensor is on ", device_,
                      " and another on ", tensor.device());
    TORCH_CHECK_VALUE(has_memory(tensor), name, ": a tensor of shape ", tensor.sym_sizes(),
                      " has no memory: it is a wrapper subclass, or its storage was resized");
}

void Call::expect(const at::Tensor &tensor, const at::Tensor &like, int64_t count) const
{
    expect(tensor);
    TORCH_CHECK_TYPE(tensor.scalar_type() == like.scalar_type(), name, ": one tensor has dtype ",
                     like.scalar_type(), " and another ", tensor.scalar_type());
    TORCH_CHECK_VALUE(tensor.numel() == count, name, ": a tensor of shape ", tensor.sizes(),
                      " should have ", count, " elements");
}

void Call::expect_blocks(at::TensorList blocks, const at::Tensor &own, bool even) const
{
    int rank = sw_comm_rank(comm_->handle), size = sw_comm_size(comm_->handle);

    TORCH_CHECK_VALUE(blocks.size() == size_t(size), name, " needs a list of ", size,
                      " tensors, one for each rank, not ", blocks.size());
    for (int i = 0; i < size; i++)
        expect(blocks[i], own, (even || i == rank ? own : blocks[i]).numel());
}

void Call::expect_pairs(at::TensorList outputs, at::TensorList inputs) const
{
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), name, " has ", inputs.size(),
                      " inputs, but ", outputs.size(), " outputs");
}

void *Call::keep(const at::Tensor &tensor)
{
    work_->kept.push_back(tensor.storage());
    return tensor.data_ptr();
}

const void *Call::read(const at::Tensor &tensor)
{
    if (!is_plain(tensor))
        return keep(plain_copy(tensor));
    work_->kept.push_back(tensor.storage());
    return tensor.const_data_ptr();
}

void *Call::write(const at::Tensor &tensor)
{
    return is_plain(tensor) ? keep(tensor) : write_packed(tensor);
}

void *Call::update(const at::Tensor &tensor)
{
    return is_plain(tensor) ? keep(tensor) : update_packed(tensor);
}

at::Tensor Call::pack(at::TensorList tensors) const
{
    at::AutoDispatchBelowADInplaceOrView below_autograd;
    at::Tensor packed = empty_row(total_count(tensors), tensors[0]);

    copy_packed(packed, tensors, true);
    return packed;
}

void *Call::unpack_later(const at::Tensor &packed, at::TensorList tensors)
{
    for (auto &tensor : tensors)
        work_->kept.push_back(tensor.storage());
    work_->finishing_steps.emplace_back(
        [packed, targets = tensors.vec()] { copy_packed(packed, targets, false); });
    return keep(packed);
}

const void *Call::read_packed(at::TensorList tensors)
{
    return keep(pack(tensors));
}

void *Call::write_packed(at::TensorList tensors)
{
    return unpack_later(empty_row(total_count(tensors), tensors[0]), tensors);
}

void *Call::update_packed(at::TensorList tensors)
{
    return unpack_later(pack(tensors), tensors);
}

void Call::use(const Reduction &reduction)
{
    scalar_ = reduction.scalar;
    if (scalar_.defined())
        keep(scalar_);
}

int *Call::source()
{
    return host_ ? &host_->source : nullptr;
}

// A blocking call with a timeout of its own is too, so that it can be watched.
bool Call::is_in_background() const
{
    return host_ && (options_.async || options_.timeout > 0ms);
}

sw_call_options Call::next_options()
{
    sw_call_options options{};

    options.size = sizeof options;
    if (scalar_.defined()) {
        options.scalar = scalar_.const_data_ptr();
        options.flags |= scalar_.is_cpu() ? 0 : SW_CALL_DEVICE_SCALAR;
    }
    if (stream_) {
        options.flags |= SW_CALL_STREAM;
        options.stream = stream_->prepare_stream();
    }
    bool in_background = is_in_background();
    if (grouped_ && !in_background)
        options.flags |= SW_CALL_GROUPED;
    if (grouped_ || in_background)
        options.request = &work_->requests.emplace_back();
    return options;
}

WorkPtr Call::finish(at::TensorList outputs)
{
    auto work = std::move(work_);

    if (options_.async)
        work->outputs = outputs.vec();
    backend_.count_call();
    if (is_in_background())
        host_->leave_running();
    if (host_ && options_.timeout > 0ms)
        comm_->timeouts.watch(work);
    if (host_ && !options_.async)
        host_->wait(kNoTimeout);
    else if (stream_ && !backend_.is_coalescing())
        StreamWork::launch(stream_);
    comm_->finish(earlier_);
    backend_.add_to_bundle(work);
    return options_.async ? work : nullptr;
}

} // namespace switchyard

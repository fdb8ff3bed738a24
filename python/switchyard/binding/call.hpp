// One call of PyTorch's, while it is being started: its tensors as buffers, and its options.
#pragma once

#include "backend.hpp"

#include <c10/core/DeviceGuard.h>

namespace switchyard
{

// By dtype, from tensors.TYPES.
inline std::optional<sw_type> types[size_t(at::ScalarType::NumOptions)];

// Whether its memory holds its values, contiguous.
bool is_plain(const at::Tensor &tensor);
// Wrapper subclasses have none, and a sharded model frees that of its parameters.
bool has_memory(const at::Tensor &tensor);

struct Elements {
    sw_type type;
    size_t per_value; // so many of the library's elements make one of the tensor's

    // For calls that only move data, which take any dtype.
    static Elements of(const at::Tensor &tensor);
    size_t in(const at::Tensor &tensor) const
    {
        return size_t(tensor.numel()) * per_value;
    }
};

struct Reduction : Elements {
    Reduction(const char *name, const at::Tensor &tensor, const c10d::ReduceOp &reduce_op);

    sw_op op = SW_SUM;
    at::Tensor scalar;
};

struct CallOptions {
    CallOptions(bool is_async = false, Duration own = 0ms) : async(is_async), timeout(own)
    {
    }
    template <class Options>
    CallOptions(const Options &options)
        : async(options.asyncOp),
          timeout(options.timeout == c10d::kUnsetTimeout ? 0ms : bounded(options.timeout))
    {
    }

    bool async;
    Duration timeout; // the call's own, or 0
};

// The tensor of a call that takes a list of one.
template <class Item> Item &only(const char *name, std::vector<Item> &list)
{
    TORCH_CHECK_VALUE(list.size() == 1, name, " takes one tensor or list a rank, not ",
                      list.size());
    return list[0];
}

// Whether a list of a block for each rank is better served by a rooted call for each block, which
// saves packing them. All ranks come to the same answer.
bool prefers_rooted_calls(at::TensorList blocks);

// The blocks' counts, or none if they are all the same.
std::vector<size_t> uneven_counts(at::TensorList blocks, Elements elements);

class Call
{
  public:
    // The first of `inputs` decides between a host call and a stream call.
    Call(Backend &backend, c10d::OpType type, const char *title, at::TensorList inputs,
         CallOptions call_options);
    ~Call();

    // Throw unless the tensor is dense, has memory and is on the call's device; and of `like`'s
    // dtype, with `count` elements.
    void expect(const at::Tensor &tensor) const;
    void expect(const at::Tensor &tensor, const at::Tensor &like, int64_t count) const;

    // Throw unless there is a block for each rank, of `own`'s dtype. This rank's has as many
    // elements as `own`; so have the others, if they must be `even`.
    void expect_blocks(at::TensorList blocks, const at::Tensor &own, bool even) const;
    void expect_pairs(at::TensorList outputs, at::TensorList inputs) const;

    // The tensor's values, contiguous. What is written gets back into a tensor that is not.
    const void *read(const at::Tensor &tensor);
    void *write(const at::Tensor &tensor);
    void *update(const at::Tensor &tensor);
    // The same for several tensors of one dtype, packed one after another.
    const void *read_packed(at::TensorList tensors);
    void *write_packed(at::TensorList tensors);
    void *update_packed(at::TensorList tensors);

    // The library's calls from here on depend on each other, so none may wait for its end.
    void group()
    {
        grouped_ = true;
    }

    // Make one of the library's calls, leaving out its communicator and its options.
    template <class Function, class... Arguments> void run(Function function, Arguments... args)
    {
        sw_call_options options = next_options();

        check(function(comm_->handle, args..., &options), name);
    }
    // The next calls are for this reduction.
    void use(const Reduction &reduction);
    int *source();

    // NULL for a call that is not asynchronous, as with PyTorch's NCCL backend.
    WorkPtr finish(at::TensorList outputs);

    const char *const name;

  private:
    bool is_in_background() const;
    sw_call_options next_options();
    void *keep(const at::Tensor &tensor);
    void *unpack_later(const at::Tensor &packed, at::TensorList tensors);
    at::Tensor pack(at::TensorList tensors) const;

    Backend &backend_;
    const std::shared_ptr<Communicator> comm_;
    const CallOptions options_;
    const c10::Device device_;
    c10::OptionalDeviceGuard guard_;
    c10::intrusive_ptr<Work> work_;
    HostWork *host_ = nullptr; // one of these two is work_
    StreamWork *stream_ = nullptr;
    Communicator::Works earlier_; // the collectives that a blocking host call found unfinished
    at::Tensor scalar_;
    bool grouped_ = false;
};

} // namespace switchyard

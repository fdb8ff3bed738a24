// What Python sees of the binding.
#include "call.hpp"
#include "interrupt.hpp"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

namespace switchyard
{
namespace
{

using ReleasingGil = py::call_guard<py::gil_scoped_release>;

std::shared_ptr<Communicator> adopt(uintptr_t handle, std::vector<int> job_ranks, std::string name,
                                    int64_t timeout_ms)
{
    count_ctrl_c_from_now();
    return std::make_shared<Communicator>(reinterpret_cast<sw_comm *>(handle), std::move(job_ranks),
                                          std::move(name), Duration(timeout_ms));
}

void set_tables(const py::dict &type_of, const py::list &failure_of)
{
    for (auto [dtype, type] : type_of)
        types[size_t(dtype.cast<at::ScalarType>())] = sw_type(type.cast<int>());
    failures = failure_of.cast<std::remove_reference_t<decltype(failures)>>();
}

// PyTorch's own conversion would cut a timeout below 1 ms to 0, which means none, and would
// overflow on a long one.
bool wait_in_python(c10d::Work &work, const py::object &timeout)
{
    Duration limit = kNoTimeout;

    if (!timeout.is_none()) {
        bool is_delta = py::hasattr(timeout, "total_seconds");
        double ms =
            1000 * py::float_(is_delta ? timeout.attr("total_seconds")() : timeout).cast<double>();

        if (ms != 0 && ms != c10d::kUnsetTimeout.count())
            limit = Duration(std::llround(std::clamp<double>(ms, 1, LONGEST_TIMEOUT.count())));
    }
    py::gil_scoped_release unlocked;
    return work.wait(limit);
}

template <class Kind> auto add_work(py::module_ &module, const char *name)
{
    return py::class_<Kind, c10d::Work, c10::intrusive_ptr<Kind>>(module, name)
        .def("wait", wait_in_python, py::arg("timeout") = py::none());
}

// Where Ctrl-C has ended a future's work, Future.wait should raise KeyboardInterrupt in its place.
void prefer_interruption(std::exception_ptr error)
{
    try {
        std::rethrow_exception(error);
    } catch (const Aborted &) {
        if (PyErr_CheckSignals() == 0)
            throw;
    }
}

void change_pools(Backend &backend, const char *method, const py::object &pool)
{
    auto comm = backend.communicator();

    backend.pools.in_python().attr(method)(uintptr_t(comm->handle), pool);
}

} // namespace

PYBIND11_MODULE(switchyard_binding, module)
{
    py::class_<Communicator, std::shared_ptr<Communicator>>(module, "Communicator",
                                                            py::module_local())
        .def(py::init(&adopt))
        .def_readonly("job_ranks", &Communicator::job_ranks)
        .def_readonly("name", &Communicator::name)
        .def_property_readonly("handle", [](Communicator &comm) { return uintptr_t(comm.handle); })
        .def_property_readonly("timeout_ms",
                               [](Communicator &comm) { return comm.timeouts.of_group().count(); });
    add_work<HostWork>(module, "HostWork").def_property_readonly("address", [](HostWork &work) {
        return uintptr_t(&work);
    });
    add_work<StreamWork>(module, "StreamWork");
    add_work<Bundle>(module, "Bundle");
    py::class_<BackendOptions, Backend::Options, c10::intrusive_ptr<BackendOptions>>(module,
                                                                                     "Options")
        .def("__deepcopy__", [](const BackendOptions &options, const py::dict &) {
            return c10::make_intrusive<BackendOptions>(options.timeout);
        });
    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module,
                                                                    "ProcessGroupSwitchyard")
        .def("communicator", &Backend::communicator)
        .def_property_readonly("options", &Backend::getBackendOptions)
        .def_property_readonly(
            "mem_allocator",
            [](Backend &) { return py::module_::import("switchyard.pools").attr("allocator")(); })
        .def(
            "register_mem_pool",
            [](Backend &backend, const py::object &pool, bool) {
                change_pools(backend, "register", pool);
            },
            py::arg("pool"), py::arg("symm") = false)
        .def(
            "deregister_mem_pool",
            [](Backend &backend, const py::object &pool) {
                change_pools(backend, "deregister", pool);
            },
            py::arg("pool"))
        .def("perform_nocolor_split", [](Backend &, const py::object &) {});
    py::register_exception_translator(prefer_interruption);
    module.def("create", [](std::shared_ptr<Communicator> comm, Duration timeout) {
        return c10::make_intrusive<Backend>(std::move(comm), timeout);
    });
    module.attr("segment_functions") =
        py::make_tuple(uintptr_t(&allocate_segment), uintptr_t(&free_segment));
    module.def("set_tables", set_tables);
    module.def("await_turn", Completer::await_turn);
    module.def("stop_threads", Completer::stop_all, ReleasingGil());
}

} // namespace switchyard

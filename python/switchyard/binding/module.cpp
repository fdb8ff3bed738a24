// What Python sees of the binding.
#include "backend.hpp"
#include "interrupt.hpp"

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

namespace switchyard
{
namespace
{

using WithoutGil = py::call_guard<py::gil_scoped_release>;

c10::intrusive_ptr<Backend> create(const c10::intrusive_ptr<c10d::Store> &store, int rank, int size,
                                   Duration timeout)
{
    prepare_interrupts();
    py::gil_scoped_release unlocked;
    return c10::make_intrusive<Backend>(Communicator::meet(*store, rank, size, timeout), timeout);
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

} // namespace

PYBIND11_MODULE(switchyard_binding, module)
{
    py::class_<Communicator, std::shared_ptr<Communicator>>(module, "Communicator",
                                                            py::module_local())
        .def_property_readonly("handle", [](Communicator &comm) { return uintptr_t(comm.handle); });
    py::class_<BackendOptions, Backend::Options, c10::intrusive_ptr<BackendOptions>>(module,
                                                                                     "Options")
        .def("__deepcopy__", [](const BackendOptions &options, const py::dict &) {
            return c10::make_intrusive<BackendOptions>(options.timeout);
        });
    py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module,
                                                                    "ProcessGroupSwitchyard")
        .def("communicator", &Backend::communicator)
        .def_property_readonly("options", &Backend::getBackendOptions)
        .def("perform_nocolor_split", [](Backend &, const py::object &) {});
    py::register_exception_translator(prefer_interruption);
    module.def("create", create);
    module.def("raise_interruption", raise_interruption);
    module.def("stop_threads", Completer::stop_all, WithoutGil());
}

} // namespace switchyard

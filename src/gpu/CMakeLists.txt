sw_part(driver SOURCES driver/driver.c driver/module.c driver/nvml.c USES base)
list(TRANSFORM SW_CUDA_CODES APPEND ", " OUTPUT_VARIABLE archs)
list(JOIN archs "" archs)
configure_file(driver/built.c.in built.c ESCAPE_QUOTES @ONLY)
target_sources(sw_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/built.c)
target_compile_definitions(sw_driver PRIVATE SW_CUDA_MAJOR=${SW_CUDA_MAJOR})
sw_part(gpu SOURCES memory/allocations.c memory/flat.c memory/export.c memory/memory.c memory/multicast.c memory/pinned.c
        runtime/launch.c runtime/lifetime.c runtime/pending.c runtime/proxy.c runtime/replays.c runtime/watch.c runtime/window.c
        memory/pages.c memory/reservation.c runtime/views.c runtime/workspace.c USES core driver)
sw_kernels(sw_gpu replays runtime/replays.cu)
sw_kernels(sw_gpu window runtime/window_kernels.cu)

sw_part(executor SOURCES kernels/compile.c kernels/cpu_link.c kernels/executor.c kernels/messages.c
        kernels/offload.c kernels/select.c kernels/slot_sets.c kernels/tuned.c runtime/staging.c
        USES gpu core algorithms)
sw_kernels(sw_executor executor kernels/executor.cu)
sw_kernels(sw_executor collectives kernels/collectives.cu HOST kernels/blocks.c kernels/collectives.c)

sw_part(gpu_backend
        SOURCES attach/attach.c attach/paths.c attach/probe.c attach/report.c runtime/drain.c
                runtime/hold.c runtime/reaper.c streams/calls.c streams/copy_engines.c
                streams/copy_flags.c streams/cpu_reduce.c streams/groups.c streams/growth.c
                streams/registration.c streams/rendezvous.c streams/send_slots.c
                streams/slots.c streams/state.c
                streams/suspend.c streams/vote.c windows/create.c windows/flat.c windows/gpudirect.c
                windows/handles.c windows/mapper.c windows/mapper_imports.c windows/mapper_ranges.c
                windows/mapper_requests.c windows/mapper_shares.c windows/multicast.c windows/puts.c
        USES executor)

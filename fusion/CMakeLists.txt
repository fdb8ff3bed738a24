sw_part(fusion SOURCES arguments.c rmsnorm.c split.c tiles.c gpu/tiles.c USES gpu_backend gpu_fusion)
sw_simd_sources(fusion rows_)
# With no errno to set, a square root is one instruction, and the library needs no libm.
target_compile_options(sw_fusion PRIVATE -fno-math-errno)

sw_part(gpu_fusion SOURCES gpu/launch.c USES executor)
foreach(name plan rows stripes)
  sw_kernels(sw_gpu_fusion fusion_${name} gpu/${name}.cu)
endforeach()
sw_kernels(sw_gpu_fusion fusion_extended_stripes gpu/stripes.cu DEFINES EXTENDED=true)

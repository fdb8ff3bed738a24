sw_part(fusion SOURCES arguments.c rmsnorm.c split.c tiles.c USES comm)
sw_simd_sources(fusion rows_)
# With no errno to set, a square root is one instruction, and the library needs no libm.
target_compile_options(sw_fusion PRIVATE -fno-math-errno)

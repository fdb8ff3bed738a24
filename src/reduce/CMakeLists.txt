# sw_simd_sources(PART PREFIX) adds PREFIXportable.c to a part, and on x86-64 PREFIXavx2.c and
# PREFIXavx512.c, each with its instruction set.
function(sw_simd_sources part prefix)
  target_sources(sw_${part} PRIVATE ${prefix}portable.c)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_sources(sw_${part} PRIVATE ${prefix}avx2.c ${prefix}avx512.c)
    set_source_files_properties(${prefix}avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
    set_source_files_properties(${prefix}avx512.c PROPERTIES COMPILE_OPTIONS
                                "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
  endif()
endfunction()

sw_part(reduce SOURCES reduce.c USES base)
sw_simd_sources(reduce "")

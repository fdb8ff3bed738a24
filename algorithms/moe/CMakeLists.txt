sw_part(moe
        SOURCES arguments.c calls.c combine.c dispatch.c exchange.c geometry.c lifetime.c
                placement.c route.c
        USES comm)
sw_simd_sources(moe rows_)

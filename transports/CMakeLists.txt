sw_part(transports SOURCES stream/frame.c stream/stream.c stream/mesh.c shm/shm.c tcp/tcp.c
        USES base bootstrap)

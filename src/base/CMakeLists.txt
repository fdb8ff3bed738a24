sw_part(base SOURCES status.c thread.c types.c)

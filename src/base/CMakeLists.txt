sw_part(base SOURCES exit.c loader.c log.c parse.c settings.c status.c thread.c trace.c types.c)

sw_part(base SOURCES aliases.c exit.c identity.c ignored.c loader.c log.c parse.c served.c
        setting_kinds.c settings.c status.c thread.c timer.c trace.c types.c variables.c)

sw_part(host SOURCES call.c direct.c executor.c journal.c mail.c mail_receive.c mail_send.c
        schedule.c tiles.c USES algorithms reduce window)

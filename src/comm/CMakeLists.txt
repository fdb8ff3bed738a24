sw_part(comm SOURCES agree.c collectives.c connect.c drive.c init.c lifetime.c request.c transfers.c
        windows.c USES bootstrap host topology window)

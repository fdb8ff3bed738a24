sw_part(comm SOURCES agree.c batches.c children.c collectives.c connect.c diagnose.c drive.c init.c
        lifetime.c patience.c network.c request.c transfers.c windows.c USES bootstrap health host topology window)

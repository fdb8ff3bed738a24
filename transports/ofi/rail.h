/* A rail: one endpoint on one device, which reaches all peers. */
#ifndef SW_TRANSPORTS_OFI_RAIL_H
#define SW_TRANSPORTS_OFI_RAIL_H

#include "transports/ofi/provider.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

typedef struct {
    char device[64];
    uint64_t size;
    char bytes[184]; /* the last is always 0, since an address may be a string */
} sw_ofi_address;

typedef struct {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    int fd; /* the provider's, or -1 if it can only be polled */
    sw_ofi_address address;
    bool takes_gpu;
} sw_ofi_rail;

/* The caller closes it, also on failure. */
sw_status sw_ofi_rail_open(sw_ofi_rail *rail, struct fi_info *info, int ranks, size_t cq_size);

/* Stop all traffic. Regions are closed between these two. */
void sw_ofi_rail_stop(sw_ofi_rail *rail);
void sw_ofi_rail_close(sw_ofi_rail *rail);

/* The caller closes *mr if it is set, also on failure. */
sw_status sw_ofi_rail_register(sw_ofi_rail *rail, void *base, uint64_t size,
                               const sw_gpu_range *gpu, uint64_t access, struct fid_mr **mr);

#endif

/* The choice of the transport between nodes, on which all ranks must agree. */
#ifndef SW_COMM_NETWORK_H
#define SW_COMM_NETWORK_H

#include "window/fabric.h"

/* What a rank tells the others. */
typedef struct {
    int32_t transport;
    char why[196]; /* it has nothing better than TCP */
} sw_network_offer;

/* Open the best that SW_TRANSPORTS allows and that starts. One that it names must start. */
sw_status sw_network_open(sw_fabric *fabric, const sw_settings *settings, const sw_secret *secret,
                          sw_network_offer *offer, sw_card *card);

/* Given every rank's offer, keep that port, or replace it by TCP. */
sw_status sw_network_settle(sw_fabric *fabric, const sw_settings *settings, const sw_secret *secret,
                            const sw_network_offer *offers, sw_card *card, sw_port **port);

#endif

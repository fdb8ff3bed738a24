/* What a unique id holds. */
#ifndef SW_BOOTSTRAP_ID_H
#define SW_BOOTSTRAP_ID_H

#include "base/parse.h"
#include "bootstrap/handshake.h"

#include <switchyard/comm.h>

enum {
    /* Every rank works the id out alone. Rank 0 starts the root, and the others wait for it. */
    SW_ID_AGREED = 1,
    /* The address came from a host name, which other hosts may resolve to another of the root's
     * addresses, so the root listens on all of them. */
    SW_ID_BY_NAME = 2,
    /* The secret is neither random nor given. */
    SW_ID_GUESSABLE = 4,
};

typedef struct {
    uint32_t flags;
    sw_address address;
    sw_secret secret;
    int32_t pid; /* of the process that runs the root, unless the id is agreed */
    char host[64];
} sw_id;

void sw_id_encode(const sw_id *id, sw_unique_id *bytes);

/* A pure function. False for anything that sw_id_encode did not make. */
bool sw_id_decode(const sw_unique_id *bytes, sw_id *id);

/* Agreed ids. `job` stands for all that tells this job from others; `source` names the variable
 * that the endpoint came from. */
sw_status sw_id_at_endpoint(const sw_settings *settings, const sw_endpoint *endpoint,
                            const char *source, const sw_secret *job, sw_unique_id *bytes);
void sw_id_on_this_host(const sw_settings *settings, const sw_secret *job, sw_unique_id *bytes);

#endif

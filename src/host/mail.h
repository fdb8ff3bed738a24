/* Send and receive, on a channel of their own. The caller holds the site's lock.
 *
 * A small message is sent whole, and kept on the heap if its receive has not started. For a large
 * one the sender makes an offer, and sends the data when the receiver has accepted. Each pair has a
 * budget for unreceived small messages, beyond which they are offered too, so memory is bounded.
 */
#ifndef SW_HOST_MAIL_H
#define SW_HOST_MAIL_H

#include "window/channel.h"
#include "window/stall.h"

#include <switchyard/collectives.h>

enum { SW_EAGER_SIZE = 16 << 10 };

typedef struct sw_transfer sw_transfer;
typedef struct sw_parcel sw_parcel;

/* One send or receive. The caller fills in the first group, and zeroes the rest. */
struct sw_transfer {
    bool is_send;
    bool blocks;         /* its thread can start nothing else until it ends */
    atomic_bool awaited; /* some thread waits for it; a hint, which may be set with no lock */
    int peer, tag;
    char *buffer;
    uint64_t size;
    int *source; /* where a receive notes its sender; may be NULL */

    sw_transfer *next;
    uint64_t number;    /* its offer's; until a receive is matched, its place among those started */
    uint64_t done_size; /* bytes sent or received */
    uint64_t loans;     /* that its channel must have got back for a send to end */
    uint64_t borrowings; /* the mail's count when it started */
    sw_parcel *parcel;   /* set in a receive that the mail itself has made, to fill that parcel */
};

typedef struct {
    sw_transfer *first, *last;
} sw_transfers;

typedef struct sw_mailbox sw_mailbox;

typedef struct {
    sw_staging *staging;
    /* Called once for each transfer that has succeeded, which the mail no longer touches. */
    void (*finish)(sw_transfer *transfer);
    sw_mailbox **boxes; /* by peer; NULL until first used */
    sw_mailbox *active; /* those with unfinished work */
    sw_transfers from_anyone;
    uint64_t receive_count;
    uint64_t unfinished;
    uint64_t progress;
    uint64_t borrowed_size, borrowings;
    bool owes_borrowing; /* a peer has freed our blocked send, and may be blocked in its own */
    int next_source;     /* where the search for any source starts, so that none is starved */
    sw_stall stall;
} sw_mail;

sw_status sw_mail_init(sw_mail *mail, sw_staging *staging, void (*finish)(sw_transfer *));

/* Forget all transfers without finishing them, and free everything. */
void sw_mail_free(sw_mail *mail);

sw_status sw_mail_start(sw_mail *mail, sw_transfer *transfer);

static inline bool sw_mail_has_work(const sw_mail *mail)
{
    return mail->active || mail->from_anyone.first || mail->staging->fabric->nudged;
}

/* With `thorough`, also deal with transfers that have stalled. */
sw_status sw_mail_advance(sw_mail *mail, bool thorough);

#endif

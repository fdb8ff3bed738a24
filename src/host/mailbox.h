/* What the sending and receiving halves of the mail share. */
#ifndef SW_HOST_MAILBOX_H
#define SW_HOST_MAILBOX_H

#include "host/mail.h"

typedef enum {
    SW_LETTER_WHOLE,  /* a small message */
    SW_LETTER_OFFER,  /* a message's tag and size; offers are numbered from 0 for each pair */
    SW_LETTER_ACCEPT, /* an offer's number; the tag is 1 if it is taken to break a deadlock */
    SW_LETTER_DATA,   /* the next piece of the oldest accepted offer */
} sw_letter_kind;

enum {
    SW_EAGER_BUDGET = 1 << 20,
    SW_EAGER_PER_CREDIT = SW_EAGER_BUDGET / 8,
    SW_EAGER_OVERHEAD = 128, /* what keeping a message costs beyond its bytes */
};

/* All traffic with one peer. A transfer is in one list at a time. */
struct sw_mailbox {
    sw_mail *mail;
    int peer;
    sw_channel *channel; /* NULL for this rank itself */
    bool is_active;
    bool must_drain; /* the peer has run out of room, and will not say so again */
    sw_mailbox *next_active;

    sw_transfers unannounced, offered, sending, leaving; /* the stages of a send */
    uint64_t offers_sent, eager_sent;
    uint64_t nudged_at; /* the channel's `sent` + 1 at the latest nudge */

    sw_transfers posted;    /* receives with no message */
    sw_transfers unclaimed; /* the headers of parcels, in order of arrival */
    sw_transfers accepting, receiving;
    uint64_t offers_received, eager_received, eager_credits;
};

static inline sw_label sw_mail_label(sw_letter_kind letter, int tag, uint64_t value)
{
    return (sw_label){ { value, (uint64_t)tag << 32 | letter } };
}

static inline void sw_transfers_push(sw_transfers *list, sw_transfer *transfer)
{
    transfer->next = NULL;
    *(list->first ? &list->last->next : &list->first) = transfer;
    list->last = transfer;
}

/* `before` is the transfer before it, or NULL. */
static inline void sw_transfers_remove(sw_transfers *list, sw_transfer *before,
                                       sw_transfer *transfer)
{
    *(before ? &before->next : &list->first) = transfer->next;
    if (list->last == transfer)
        list->last = before;
}

/* Take out the transfer after `before`, or the first for NULL. */
static inline sw_transfer *sw_transfers_take(sw_transfers *list, sw_transfer *before)
{
    sw_transfer *transfer = before ? before->next : list->first;

    sw_transfers_remove(list, before, transfer);
    return transfer;
}

static inline void sw_mail_finish(sw_mail *mail, sw_transfer *transfer)
{
    mail->unfinished--;
    mail->progress++;
    mail->finish(transfer);
}

sw_status sw_mailbox_get(sw_mail *mail, int peer, sw_mailbox **box);
void sw_mailbox_activate(sw_mailbox *box);

/* Send one letter. SW_BLOCKED if there is no room. */
sw_status sw_mailbox_post(sw_mailbox *box, const sw_message *message);

/* The sending half. */
sw_status sw_mailbox_send(sw_mailbox *box);
sw_status sw_mailbox_accepted(sw_mailbox *box, uint64_t number, bool borrowed);

/* The receiving half. */
sw_status sw_mail_start_receive(sw_mail *mail, sw_transfer *receive);
sw_status sw_mailbox_deliver_to_self(sw_mailbox *box, sw_transfer *send);
sw_status sw_mailbox_receive(sw_mailbox *box);
/* Accept unclaimed offers into memory of our own. */
sw_status sw_mailbox_borrow(sw_mailbox *box);
void sw_mailbox_free_parcels(sw_mailbox *box);

#endif

/* The receiving half of the mail: matching, and messages that come before their receive. */
#include "host/mailbox.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The most that is taken early to break deadlocks. */
#define BORROWING_LIMIT (UINT64_C(256) << 20)

typedef enum {
    PARCEL_WHOLE,
    PARCEL_OFFERED,  /* only announced; header.number is the offer's */
    PARCEL_BORROWED, /* `filler` is bringing its data, or has done so */
} parcel_state;

/* A message whose receive has not started. */
struct sw_parcel {
    sw_transfer header; /* its tag and size */
    parcel_state state;
    sw_transfer *filler; /* NULL once it has finished */
    char *data;
    char bytes[];
};

static void free_parcel(sw_mail *mail, sw_parcel *parcel)
{
    if (parcel->state == PARCEL_BORROWED) {
        mail->borrowed_size -= parcel->header.size;
        free(parcel->data);
    }
    free(parcel->filler);
    free(parcel);
}

void sw_mailbox_free_parcels(sw_mailbox *box)
{
    while (box->unclaimed.first)
        free_parcel(box->mail, (sw_parcel *)sw_transfers_take(&box->unclaimed, NULL));
}

static sw_parcel *add_parcel(sw_mailbox *box, int tag, uint64_t size, parcel_state state)
{
    sw_parcel *parcel = malloc(sizeof *parcel + (state == PARCEL_WHOLE ? size : 0));

    if (parcel) {
        *parcel = (sw_parcel){ { .peer = box->peer, .tag = tag, .size = size }, state };
        parcel->data = parcel->bytes;
        sw_transfers_push(&box->unclaimed, &parcel->header);
    }
    return parcel;
}

static sw_transfer *find_tag(const sw_transfers *list, int tag, sw_transfer **before)
{
    sw_transfer *transfer = list->first;

    for (*before = NULL; transfer && transfer->tag != tag; transfer = transfer->next)
        *before = transfer;
    return transfer;
}

/* Take the receive that was started first among those that a message matches. */
static sw_transfer *take_receive(sw_mailbox *box, int tag)
{
    sw_transfer *before_own, *own = find_tag(&box->posted, tag, &before_own);
    sw_transfer *before_any, *any = find_tag(&box->mail->from_anyone, tag, &before_any);

    if (own && any && any->number < own->number)
        own = NULL;
    if (own)
        sw_transfers_remove(&box->posted, before_own, own);
    else if (any)
        sw_transfers_remove(&box->mail->from_anyone, before_any, any);
    return own ? own : any;
}

static sw_status match(sw_mailbox *box, sw_transfer *receive, uint64_t size)
{
    const sw_fabric *fabric = box->mail->staging->fabric;

    if (size != receive->size)
        return sw_fail(SW_ERR_USAGE,
                       "a send and its receive differ in size: %s sent %" PRIu64
                       " bytes with tag %d, but %s receives %" PRIu64 " bytes",
                       sw_fabric_name(fabric, box->peer).text, size, receive->tag,
                       sw_fabric_name(fabric, fabric->rank).text, receive->size);
    if (receive->peer == SW_ANY_SOURCE)
        box->mail->next_source = box->peer + 1;
    receive->peer = box->peer;
    if (receive->source)
        *receive->source = box->peer;
    return SW_OK;
}

static void fill(sw_mail *mail, sw_transfer *receive, const void *data)
{
    if (receive->size)
        memmove(receive->buffer, data, receive->size);
    sw_mail_finish(mail, receive);
}

/* A small message no longer takes memory here. */
static sw_status refund(sw_mailbox *box, uint64_t size)
{
    box->eager_received += size + SW_EAGER_OVERHEAD;
    if (!box->channel || box->eager_received / SW_EAGER_PER_CREDIT == box->eager_credits)
        return SW_OK;
    box->eager_credits++;
    return sw_window_put(box->mail->staging->window, box->peer, 0, NULL, 0, SW_SIGNAL_EAGER);
}

static void accept(sw_mailbox *box, sw_transfer *receive, uint64_t number)
{
    receive->number = number;
    sw_transfers_push(&box->accepting, receive);
    sw_mailbox_activate(box);
}

static void replace(sw_transfers *list, const sw_transfer *old, sw_transfer *new)
{
    for (sw_transfer **place = &list->first; *place; place = &(*place)->next) {
        if (*place != old)
            continue;
        new->next = old->next;
        *place = new;
        if (list->last == old)
            list->last = new;
    }
}

/* Take over from the transfer that is filling a parcel. */
static void redirect(sw_mailbox *box, const sw_parcel *parcel, sw_transfer *receive)
{
    receive->number = parcel->filler->number;
    receive->done_size = parcel->filler->done_size;
    if (receive->done_size)
        memcpy(receive->buffer, parcel->data, receive->done_size);
    replace(&box->accepting, parcel->filler, receive);
    replace(&box->receiving, parcel->filler, receive);
}

/* This rank's own send, which has waited for the receive. */
static sw_transfer *take_own_send(sw_mailbox *box, uint64_t number)
{
    sw_transfer *before = NULL;

    for (sw_transfer *send = box->offered.first; send->number != number; send = send->next)
        before = send;
    return sw_transfers_take(&box->offered, before);
}

static sw_status claim(sw_mailbox *box, sw_parcel *parcel, sw_transfer *receive)
{
    sw_status status = match(box, receive, parcel->header.size);

    if (status)
        return status;
    if (parcel->state == PARCEL_OFFERED && box->channel) {
        accept(box, receive, parcel->header.number);
    } else if (parcel->state == PARCEL_OFFERED) {
        sw_transfer *send = take_own_send(box, parcel->header.number);

        fill(box->mail, receive, send->buffer);
        sw_mail_finish(box->mail, send);
    } else if (parcel->filler) {
        redirect(box, parcel, receive);
    } else {
        fill(box->mail, receive, parcel->data);
        if (parcel->state == PARCEL_WHOLE)
            status = refund(box, parcel->header.size);
    }
    return status;
}

/* SW_BLOCKED if no parcel of this mailbox has the receive's tag. */
static sw_status search(sw_mailbox *box, sw_transfer *receive)
{
    sw_transfer *before;

    if (!box || !find_tag(&box->unclaimed, receive->tag, &before))
        return SW_BLOCKED;
    sw_parcel *parcel = (sw_parcel *)sw_transfers_take(&box->unclaimed, before);
    sw_status status = claim(box, parcel, receive);
    free_parcel(box->mail, parcel);
    return status;
}

sw_status sw_mail_start_receive(sw_mail *mail, sw_transfer *receive)
{
    int size = mail->staging->fabric->size;
    sw_status status = SW_BLOCKED;
    sw_mailbox *box;

    receive->number = mail->receive_count++;
    if (receive->peer == SW_ANY_SOURCE) {
        for (int i = 0; i < size && status == SW_BLOCKED; i++)
            status = search(mail->boxes[(mail->next_source + i) % size], receive);
        if (status != SW_BLOCKED)
            return status;
        sw_transfers_push(&mail->from_anyone, receive);
        return SW_OK;
    }
    if ((status = sw_mailbox_get(mail, receive->peer, &box)) ||
        (status = search(box, receive)) != SW_BLOCKED)
        return status;
    sw_transfers_push(&box->posted, receive);
    sw_mailbox_activate(box);
    return SW_OK;
}

sw_status sw_mailbox_deliver_to_self(sw_mailbox *box, sw_transfer *send)
{
    sw_transfer *receive = take_receive(box, send->tag);
    bool whole = send->size <= SW_EAGER_SIZE;

    if (receive) {
        sw_status status = match(box, receive, send->size);

        if (status)
            return status;
        fill(box->mail, receive, send->buffer);
        sw_mail_finish(box->mail, send);
        return SW_OK;
    }
    sw_parcel *parcel =
        add_parcel(box, send->tag, send->size, whole ? PARCEL_WHOLE : PARCEL_OFFERED);
    if (!parcel)
        return sw_fail_memory("a message");
    if (whole) {
        if (send->size)
            memcpy(parcel->data, send->buffer, send->size);
        sw_mail_finish(box->mail, send);
    } else {
        parcel->header.number = send->number = box->offers_sent++;
        sw_transfers_push(&box->offered, send);
    }
    return SW_OK;
}

static sw_status take_whole(sw_mailbox *box, int tag)
{
    sw_channel *channel = box->channel;
    uint64_t size = channel->held.size;
    sw_transfer *receive = take_receive(box, tag);
    sw_status status = receive ? match(box, receive, size) : SW_OK;
    sw_parcel *parcel = receive ? NULL : add_parcel(box, tag, size, PARCEL_WHOLE);

    if (!receive && !parcel)
        return sw_fail_memory("a message");
    if (!status)
        status = sw_channel_consume(channel, receive ? receive->buffer : parcel->data);
    if (status || !receive)
        return status;
    sw_mail_finish(box->mail, receive);
    return refund(box, size);
}

static sw_status take_offer(sw_mailbox *box, int tag, uint64_t size)
{
    sw_transfer *receive = take_receive(box, tag);
    uint64_t number = box->offers_received++;

    if (receive) {
        sw_status status = match(box, receive, size);

        if (status)
            return status;
        accept(box, receive, number);
    } else {
        sw_parcel *parcel = add_parcel(box, tag, size, PARCEL_OFFERED);

        if (!parcel)
            return sw_fail_memory("a message");
        parcel->header.number = number;
    }
    return sw_channel_release(box->channel);
}

static sw_status take_data(sw_mailbox *box)
{
    sw_transfer *receive = box->receiving.first;
    uint64_t size = box->channel->held.size;

    if (!receive || size > receive->size - receive->done_size)
        return sw_fail(SW_ERR_REMOTE, "rank %d sent data that was not asked for", box->peer);
    sw_status status =
        sw_channel_consume(box->channel, size ? receive->buffer + receive->done_size : NULL);
    receive->done_size += size;
    if (status || receive->done_size < receive->size)
        return status;
    sw_transfers_take(&box->receiving, NULL);
    if (receive->parcel) {
        receive->parcel->filler = NULL;
        free(receive);
    } else {
        sw_mail_finish(box->mail, receive);
    }
    return SW_OK;
}

static sw_status take_letter(sw_mailbox *box, const sw_cell *cell)
{
    sw_label label = cell->label;
    int tag = (int)(label.words[1] >> 32);
    sw_status status = sw_channel_hold(box->channel, cell);

    if (status)
        return status;
    box->mail->progress++;
    switch ((uint32_t)label.words[1]) {
    case SW_LETTER_WHOLE:
        return take_whole(box, tag);
    case SW_LETTER_OFFER:
        return take_offer(box, tag, label.words[0]);
    case SW_LETTER_ACCEPT:
        status = sw_mailbox_accepted(box, label.words[0], tag != 0);
        return status ? status : sw_channel_release(box->channel);
    case SW_LETTER_DATA:
        return take_data(box);
    default:
        return sw_fail(SW_ERR_REMOTE, "rank %d sent a letter of unknown kind", box->peer);
    }
}

static sw_status send_acceptances(sw_mailbox *box)
{
    while (box->accepting.first) {
        const sw_transfer *receive = box->accepting.first;
        sw_message message = { sw_mail_label(SW_LETTER_ACCEPT, receive->parcel != NULL,
                                             receive->number) };
        sw_status status = sw_mailbox_post(box, &message);

        if (status)
            return status == SW_BLOCKED ? SW_OK : status;
        sw_transfers_push(&box->receiving, sw_transfers_take(&box->accepting, NULL));
    }
    return SW_OK;
}

sw_status sw_mailbox_receive(sw_mailbox *box)
{
    uint64_t unfinished = box->mail->unfinished;
    const sw_cell *cell;

    for (int i = 0; i < SW_CELLS && (cell = sw_channel_peek(box->channel)); i++) {
        sw_status status = take_letter(box, cell);

        if (status == SW_BLOCKED)
            break;
        if (status)
            return status;
        /* The caller's next receive can take the next message from the channel, with no parcel. */
        if (unfinished && !box->mail->unfinished && !box->must_drain)
            break;
    }
    box->must_drain = false;
    return send_acceptances(box);
}

static void borrow(sw_mailbox *box, sw_parcel *parcel)
{
    char *data = malloc(parcel->header.size + 1);
    sw_transfer *filler = box->channel ? malloc(sizeof *filler) : NULL;

    if (!data || (box->channel && !filler)) {
        free(data);
        free(filler);
        return;
    }
    box->mail->borrowings++;
    box->mail->borrowed_size += parcel->header.size;
    box->mail->progress++;
    parcel->state = PARCEL_BORROWED;
    parcel->data = data;
    parcel->filler = filler;
    if (filler) {
        *filler = parcel->header;
        filler->buffer = data;
        filler->parcel = parcel;
        accept(box, filler, parcel->header.number);
    } else {
        sw_transfer *send = take_own_send(box, parcel->header.number);

        memcpy(data, send->buffer, send->size);
        sw_mail_finish(box->mail, send);
    }
}

sw_status sw_mailbox_borrow(sw_mailbox *box)
{
    for (sw_transfer *header = box->unclaimed.first; header; header = header->next)
        if (((sw_parcel *)header)->state == PARCEL_OFFERED &&
            header->size <= BORROWING_LIMIT - box->mail->borrowed_size)
            borrow(box, (sw_parcel *)header);
    return send_acceptances(box);
}

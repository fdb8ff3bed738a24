/* The mail as a whole: which mailboxes to serve, and what to do when transfers stall. */
#include "host/mailbox.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* After this long, a blocked send is taken to be waiting for a rank that waits for us. */
#define DEADLOCK_NS (100 * SW_MS)

sw_status sw_mail_init(sw_mail *mail, sw_staging *staging, void (*finish)(sw_transfer *))
{
    mail->staging = staging;
    mail->finish = finish;
    mail->boxes = calloc((size_t)staging->fabric->size, sizeof(sw_mailbox *));
    return mail->boxes ? SW_OK : sw_fail_memory("mailboxes");
}

void sw_mail_free(sw_mail *mail)
{
    for (int peer = 0; mail->boxes && peer < mail->staging->fabric->size; peer++) {
        if (mail->boxes[peer])
            sw_mailbox_free_parcels(mail->boxes[peer]);
        free(mail->boxes[peer]);
    }
    free(mail->boxes);
    *mail = (sw_mail){ mail->staging };
}

sw_status sw_mailbox_get(sw_mail *mail, int peer, sw_mailbox **box)
{
    sw_channel *channel = NULL;

    if ((*box = mail->boxes[peer]))
        return SW_OK;
    if (peer != mail->staging->fabric->rank) {
        sw_status status = sw_channel_get(mail->staging, peer, SW_MAIL_CHANNEL, &channel);

        if (status)
            return status;
    }
    if (!(*box = malloc(sizeof **box)))
        return sw_fail_memory("a mailbox");
    **box = (sw_mailbox){ mail, peer, channel };
    mail->boxes[peer] = *box;
    return SW_OK;
}

void sw_mailbox_activate(sw_mailbox *box)
{
    if (!box->is_active) {
        box->is_active = true;
        box->next_active = box->mail->active;
        box->mail->active = box;
    }
}

sw_status sw_mailbox_post(sw_mailbox *box, const sw_message *message)
{
    sw_status status = sw_channel_send(box->channel, message);

    box->mail->progress += !status;
    return status;
}

sw_status sw_mail_start(sw_mail *mail, sw_transfer *transfer)
{
    sw_mailbox *box;

    sw_stall_end(mail->staging->fabric, &mail->stall, sw_stall_clock(&mail->stall));
    transfer->borrowings = mail->borrowings;
    mail->unfinished++;
    mail->progress++;
    if (!transfer->is_send)
        return sw_mail_start_receive(mail, transfer);
    sw_status status = sw_mailbox_get(mail, transfer->peer, &box);
    if (status)
        return status;
    sw_mailbox_activate(box);
    if (!box->channel)
        return sw_mailbox_deliver_to_self(box, transfer);
    sw_transfers_push(&box->unannounced, transfer);
    return sw_mailbox_send(box);
}

/* The transfer that has got furthest, or NULL if there is none. */
static const sw_transfer *foremost(const sw_mailbox *box)
{
    const sw_transfers *lists[] = { &box->leaving,   &box->sending, &box->receiving,
                                    &box->accepting, &box->offered, &box->unannounced,
                                    &box->posted };

    for (size_t i = 0; i < sizeof lists / sizeof(sw_transfers *); i++)
        if (lists[i]->first)
            return lists[i]->first;
    return NULL;
}

static bool is_awaited(const sw_transfer *transfer)
{
    return transfer && atomic_load_explicit(&transfer->awaited, memory_order_relaxed);
}

/* A mailbox is not made for a network peer that has sent nothing, since that would connect. */
static bool may_have_mail(const sw_mail *mail, const sw_link *link)
{
    return link->beacon || sw_signal_read(sw_window_signals(mail->staging->window, link->peer) +
                                          SW_MAIL_CHANNEL * SW_CHANNEL_SIGNALS + SW_SIGNAL_DATA);
}

/* Activate the mailboxes of peers that have nudged us, or of all that may have sent. */
static sw_status activate_senders(sw_mail *mail, bool all)
{
    sw_fabric *fabric = mail->staging->fabric;
    sw_mailbox *box;

    fabric->nudged = false;
    for (int i = fabric->size; i--;) {
        sw_link *link = &fabric->links[(mail->next_source + i) % fabric->size];

        if (!link->nudged && !(all && may_have_mail(mail, link)))
            continue;
        sw_status status = sw_mailbox_get(mail, link->peer, &box);
        if (status)
            return status;
        box->must_drain |= link->nudged;
        link->nudged = false;
        sw_mailbox_activate(box);
    }
    return SW_OK;
}

/* A peer reads its channel only while it has business with us, so when ours is full, say so. */
static sw_status nudge_if_full(sw_mailbox *box)
{
    if (!box->channel || !(box->unannounced.first || box->accepting.first) ||
        box->nudged_at == box->channel->sent + 1)
        return SW_OK;
    box->nudged_at = box->channel->sent + 1;
    return sw_wire_control(box->channel->link, SW_CONTROL_NUDGE);
}

static bool has_blocked_send(const sw_mailbox *box)
{
    for (const sw_transfer *send = box->offered.first; send; send = send->next)
        if (send->blocks)
            return true;
    return false;
}

/* Ranks that all send before they receive would wait for each other for ever. Taking their
 * messages early costs a copy, and lets them go on. */
static sw_status break_deadlock(sw_mail *mail)
{
    bool blocked = mail->owes_borrowing;

    mail->owes_borrowing = false;
    for (const sw_mailbox *box = mail->active; box && !blocked; box = box->next_active)
        blocked = has_blocked_send(box);
    if (!blocked)
        return SW_OK;
    sw_status status = activate_senders(mail, true);
    for (sw_mailbox *box = mail->active; box && !status; box = box->next_active) {
        if (box->channel)
            status = sw_mailbox_receive(box);
        if (!status)
            status = sw_mailbox_borrow(box);
    }
    return status;
}

static sw_status check_stall(sw_mail *mail, const sw_transfer *transfer, int peer)
{
    sw_fabric *fabric = mail->staging->fabric;
    char what[96];

    if (!sw_stall_is_suspect(fabric, &mail->stall, peer))
        return SW_OK;
    snprintf(what, sizeof what, "a %s of %" PRIu64 " bytes with tag %d",
             transfer->is_send ? "send" : "receive", transfer->size, transfer->tag);
    return sw_stall_check(fabric, &mail->stall, peer, is_awaited(transfer), what);
}

/* A receive from any source can end for as long as one peer is left, so watch one at a time. */
static sw_status check_any_source(sw_mail *mail, const sw_transfer *receive)
{
    sw_fabric *fabric = mail->staging->fabric;
    int peer = SW_ANY_SOURCE;

    for (int i = 1; i < fabric->size; i++) {
        peer = (fabric->rank + i) % fabric->size;
        if (!fabric->links[peer].closed) {
            sw_status status = sw_wire_open(&fabric->links[peer]);

            return status ? status : check_stall(mail, receive, SW_ANY_SOURCE);
        }
    }
    return check_stall(mail, receive, peer);
}

static sw_status check_stalls(sw_mail *mail)
{
    sw_status status = SW_OK;

    for (sw_mailbox *box = mail->active; box && !status; box = box->next_active)
        if (foremost(box) && !(status = nudge_if_full(box)))
            status = check_stall(mail, foremost(box), box->peer);
    if (!status && mail->from_anyone.first)
        status = check_any_source(mail, mail->from_anyone.first);
    if (!status && mail->active && sw_now_ns() - mail->stall.since_ns > DEADLOCK_NS)
        status = break_deadlock(mail);
    return status;
}

/* The time goes to the first peer for which a thread waits. */
static void note_stall(sw_mail *mail)
{
    const sw_transfer *transfer = mail->from_anyone.first;

    for (const sw_mailbox *box = mail->active; box && !is_awaited(transfer); box = box->next_active)
        transfer = foremost(box);
    sw_stall_note(mail->staging->fabric, &mail->stall, transfer ? transfer->peer : SW_ANY_SOURCE,
                  is_awaited(transfer));
}

sw_status sw_mail_advance(sw_mail *mail, bool thorough)
{
    uint64_t progress = mail->progress, now_ns = sw_stall_clock(&mail->stall);
    sw_status status = SW_OK;

    if (mail->staging->fabric->nudged || mail->from_anyone.first)
        status = activate_senders(mail, mail->from_anyone.first != NULL);
    for (sw_mailbox **place = &mail->active; *place && !status;) {
        sw_mailbox *box = *place;

        if (box->channel && !(status = sw_mailbox_receive(box)))
            status = sw_mailbox_send(box);
        if (foremost(box)) {
            place = &box->next_active;
        } else {
            box->is_active = false;
            *place = box->next_active;
        }
    }
    if (!status && mail->owes_borrowing)
        status = break_deadlock(mail);
    if (progress != mail->progress || !mail->unfinished)
        sw_stall_end(mail->staging->fabric, &mail->stall, now_ns);
    if (status || !mail->unfinished || progress != mail->progress)
        return status;
    note_stall(mail);
    return thorough ? check_stalls(mail) : SW_OK;
}

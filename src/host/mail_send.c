/* The sending half of the mail. */
#include "host/mailbox.h"

#include "base/numbers.h"

static bool fits_eagerly(sw_mailbox *box, uint64_t size)
{
    sw_staging *staging = box->mail->staging;

    if (size > sw_min(SW_EAGER_SIZE, staging->slot_size))
        return false;
    uint64_t credits =
        sw_signal_read(sw_window_signals(staging->window, box->peer) + SW_SIGNAL_EAGER);
    return box->eager_sent + size + SW_EAGER_OVERHEAD <=
           SW_EAGER_BUDGET + credits * SW_EAGER_PER_CREDIT;
}

static sw_status announce(sw_mailbox *box, sw_transfer *send)
{
    bool whole = fits_eagerly(box, send->size);
    sw_message message = { sw_mail_label(whole ? SW_LETTER_WHOLE : SW_LETTER_OFFER, send->tag,
                                         send->size),
                           send->buffer, whole ? send->size : 0 };
    sw_status status = sw_mailbox_post(box, &message);

    if (status)
        return status;
    if (whole)
        box->eager_sent += send->size + SW_EAGER_OVERHEAD;
    else
        send->number = box->offers_sent++;
    sw_transfers_take(&box->unannounced, NULL);
    /* A copy in shared memory has arrived, whatever earlier sends still wait for. */
    if (whole && box->channel->peer_signals)
        sw_mail_finish(box->mail, send);
    else
        sw_transfers_push(whole ? &box->leaving : &box->offered, send);
    return SW_OK;
}

static sw_status send_piece(sw_mailbox *box, sw_transfer *send)
{
    uint64_t size = sw_min(send->size - send->done_size, box->mail->staging->slot_size);
    sw_message message = { sw_mail_label(SW_LETTER_DATA, 0, 0),
                           size ? send->buffer + send->done_size : NULL, size, .lend = true,
                           .use = SW_USE_EXCHANGE };
    sw_status status = sw_mailbox_post(box, &message);

    if (status)
        return status;
    send->done_size += size;
    send->loans = box->channel->loans;
    if (send->done_size == send->size)
        sw_transfers_push(&box->leaving, sw_transfers_take(&box->sending, NULL));
    return SW_OK;
}

static bool has_left(sw_channel *channel, const sw_transfer *send)
{
    if (!channel->peer_signals)
        return sw_channel_settled(channel);
    return sw_signal_read(&channel->signals[SW_SIGNAL_RETURNS]) >= send->loans;
}

sw_status sw_mailbox_send(sw_mailbox *box)
{
    sw_status status = SW_OK;

    while (!status && box->unannounced.first)
        status = announce(box, box->unannounced.first);
    for (int i = 0; i < SW_SLOTS && !status && box->sending.first; i++)
        status = send_piece(box, box->sending.first);
    while (box->leaving.first && has_left(box->channel, box->leaving.first))
        sw_mail_finish(box->mail, sw_transfers_take(&box->leaving, NULL));
    return status == SW_BLOCKED ? SW_OK : status;
}

sw_status sw_mailbox_accepted(sw_mailbox *box, uint64_t number, bool borrowed)
{
    sw_transfer *before = NULL, *send = box->offered.first;

    for (; send && send->number != number; send = send->next)
        before = send;
    if (!send)
        return sw_fail(SW_ERR_REMOTE, "rank %d accepted a send that was not offered", box->peer);
    /* The favour goes once round the cycle, and stops at the rank that began it. */
    if (borrowed && send->blocks && send->borrowings == box->mail->borrowings)
        box->mail->owes_borrowing = true;
    sw_transfers_push(&box->sending, sw_transfers_take(&box->offered, before));
    return SW_OK;
}

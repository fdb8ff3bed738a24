/* Casting and counting ballots. Each gets one answer, and a rank casts no other until then. */
#include "gpu/streams/vote.h"

#include "base/numbers.h"
#include "core/windows.h"

#include <stdlib.h>

enum { BALLOT, AGREED, REFUSED, SIGNALS };
enum { TELLER = 0 };

/* The progress thread may spin for the proxy, and a count reads a signal of every rank. */
#define COUNT_PERIOD_NS SW_MS

/* A ballot is twice the number of the rank's next collective, plus this. */
enum { FOR_COLLECTIVE = 1 };

/* The progress lock guards all of it. */
struct sw_vote {
    sw_gpu_client client; /* first, so that the hooks' pointer is this one */
    sw_rank_group *group;
    sw_window *window; /* the teller's part has each rank's ballot */
    uint64_t wait_ns;
    uint64_t ballot;

    /* The teller's. */
    uint64_t counted_ns, opened_ns; /* the latter is 0 while no ballot waits */
    uint64_t refused;               /* the latest ballot for a collective that has waited in vain */
    uint64_t answered[];            /* by rank */
};

static uint64_t read_signal(const sw_vote *vote, int source, int index)
{
    return sw_signal_read(sw_window_signals(vote->window, source) + index);
}

static bool is_waiting(const sw_vote *vote, int rank)
{
    return read_signal(vote, rank, BALLOT) > vote->answered[rank];
}

static uint64_t ballot_of(const sw_vote *vote, int rank)
{
    return ((const uint64_t *)(void *)vote->window->data)[rank];
}

static sw_status answer(sw_vote *vote, int rank, uint32_t signal)
{
    vote->answered[rank]++;
    return vote->group->fabric.links[rank].closed
               ? SW_OK
               : sw_window_put(vote->window, rank, 0, NULL, 0, signal);
}

static sw_status answer_all(sw_vote *vote, uint32_t signal)
{
    sw_status status = SW_OK;

    vote->opened_ns = 0;
    for (int rank = 0; rank < vote->group->fabric.size && !status; rank++) {
        if (!is_waiting(vote, rank))
            continue;
        if (signal == REFUSED && ballot_of(vote, rank) & FOR_COLLECTIVE)
            vote->refused = sw_max(vote->refused, ballot_of(vote, rank));
        status = answer(vote, rank, signal);
    }
    return status;
}

static sw_status count(sw_vote *vote, uint64_t now_ns)
{
    int size = vote->group->fabric.size, waiting = 0, alike = 0;
    uint64_t place = 0;
    sw_status status = SW_OK;

    vote->counted_ns = now_ns;
    for (int rank = 0; rank < size && !status; rank++) {
        if (!is_waiting(vote, rank))
            continue;
        uint64_t ballot = ballot_of(vote, rank);
        if (ballot & FOR_COLLECTIVE && ballot <= vote->refused) {
            status = answer(vote, rank, REFUSED);
            continue;
        }
        place = waiting++ ? place : ballot / 2;
        alike += ballot / 2 == place;
    }
    if (status || !waiting)
        return status;
    if (!vote->opened_ns)
        vote->opened_ns = now_ns;
    if (waiting < size && now_ns < vote->opened_ns + vote->wait_ns)
        return SW_OK;
    return answer_all(vote, alike == size ? AGREED : REFUSED);
}

static sw_status advance(sw_gpu_client *client, uint64_t now_ns)
{
    sw_vote *vote = (sw_vote *)client;

    return now_ns < vote->counted_ns + COUNT_PERIOD_NS ? SW_OK : count(vote, now_ns);
}

static void close_vote(sw_gpu_client *client)
{
    sw_vote *vote = (sw_vote *)client;

    sw_host_window_close(vote->group, vote->window);
    free(vote);
}

sw_status sw_vote_open(sw_rank_group *group, uint64_t wait_ns, sw_vote **opened)
{
    bool tells = group->fabric.rank == TELLER;
    size_t list_size = tells ? (size_t)group->fabric.size * sizeof(uint64_t) : 0;
    sw_vote *vote = calloc(1, sizeof *vote + list_size);
    sw_window *window = NULL;
    sw_status status =
        sw_host_window_create(group, vote ? SW_OK : sw_fail_memory("a vote"),
                              &(sw_window_shape){ list_size, .signal_count = SIGNALS }, &window);

    if (status || !vote) {
        free(vote);
        return status;
    }
    vote->client = (sw_gpu_client){ .close = close_vote, .advance = tells ? advance : NULL };
    vote->group = group;
    vote->window = window;
    vote->wait_ns = wait_ns;
    sw_gpu_add_client(group->gpu, &vote->client);
    *opened = vote;
    return SW_OK;
}

typedef struct {
    sw_condition condition;
    sw_vote *vote;
    uint64_t agreements, refusals; /* before this ballot */
    uint64_t overdue_ns;
    bool agreed;
} answer_wait;

static sw_status check_answer(sw_condition *condition)
{
    answer_wait *wait = (answer_wait *)condition;
    const sw_fabric *fabric = &wait->vote->group->fabric;
    uint64_t now_ns = sw_now_ns();
    sw_status status = fabric->rank == TELLER ? count(wait->vote, now_ns) : SW_OK;

    wait->agreed = read_signal(wait->vote, TELLER, AGREED) > wait->agreements;
    if (status || wait->agreed || read_signal(wait->vote, TELLER, REFUSED) > wait->refusals ||
        fabric->links[TELLER].closed)
        return status;
    /* Until then, the teller is not the rank that is late. */
    if (now_ns > wait->overdue_ns && fabric->rank != TELLER)
        condition->peer = TELLER;
    return SW_BLOCKED;
}

bool sw_vote_cast(sw_vote *vote, bool for_collective)
{
    sw_rank_group *group = vote->group;
    sw_status status = SW_OK;

    if (sw_group_enter(group))
        return false;
    answer_wait wait = { { check_answer, "the vote on a stream call's large slots", SW_NO_PEER },
                         vote,
                         .agreements = read_signal(vote, TELLER, AGREED),
                         .refusals = read_signal(vote, TELLER, REFUSED),
                         .overdue_ns = sw_now_ns() + 2 * vote->wait_ns };

    vote->ballot = 2 * sw_sequence_next(&group->sequence) + (for_collective ? FOR_COLLECTIVE : 0);
    if (!group->fabric.links[TELLER].closed)
        status =
            sw_window_put(vote->window, TELLER, (uint64_t)group->fabric.rank * sizeof vote->ballot,
                          &vote->ballot, sizeof vote->ballot, BALLOT);
    status =
        status ? sw_group_leave(group, status) : sw_group_await_and_leave(group, &wait.condition);
    return !status && wait.agreed;
}

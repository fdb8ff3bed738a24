/* The checker's inputs, outputs and scratch: what each block holds, and whether accesses race. */
#include "plan/check/context.h"

int sw_block_shape(const sw_check_call *call, int rank, sw_buffer buffer, int block, int chunk)
{
    sw_collective collective = call->plans->collective;
    int n = call->plans->size, index = block;

    if (collective == SW_ALL_TO_ALL)
        index = buffer == SW_OUTPUT ? block * n + rank : rank * n + block;
    if (collective == SW_BARRIER || (call->lengths && chunk >= call->lengths[index]))
        return 0;
    return collective == SW_GATHER || collective == SW_SCATTER || call->even ? 1 : index + 1;
}

sw_cell *sw_cell_of(const sw_checker *c, int call, int rank, sw_buffer buffer, int block, int chunk)
{
    return &sw_part_of(c, call, rank)->cells[buffer][block * c->calls[call].chunk_count + chunk];
}

void sw_memory_init(sw_checker *c, int call, int rank)
{
    const sw_check_call *spec = &c->calls[call];
    sw_part *part = sw_part_of(c, call, rank);
    int count = part->plan->block_count * spec->chunk_count;
    bool in_place = spec->in_place && spec->in_place[rank];

    part->cells[SW_INPUT] = sw_check_alloc(c, count, sizeof(sw_cell));
    part->cells[SW_OUTPUT] =
        in_place ? part->cells[SW_INPUT] : sw_check_alloc(c, count, sizeof(sw_cell));
    for (int i = 0; i < count; i++) {
        int block = i / spec->chunk_count, chunk = i % spec->chunk_count;

        if (!sw_plan_has_block(part->plan, SW_INPUT, block))
            continue;
        sw_symbol *input = sw_check_alloc(c, 1, sizeof *input);
        *input = (sw_symbol){ rank, block, chunk };
        sw_cell_of(c, call, rank, SW_INPUT, block, chunk)->symbol = input;
    }
}

/* NULL if the block is empty. */
static sw_cell *cell_in(const sw_checker *c, int call, int rank, sw_slice slice, int i, int chunk)
{
    if (!sw_block_shape(&c->calls[call], rank, slice.buffer, slice.block + i, chunk))
        return NULL;
    return sw_cell_of(c, call, rank, slice.buffer, slice.block + i, chunk);
}

static bool happens_before(const sw_access *access, const sw_thread *t)
{
    return access->time <= t->clock[access->thread];
}

static void add_read(sw_checker *c, sw_cell *cell, const sw_thread *t, bool lent)
{
    /* A thread's later read stands for its earlier one. */
    if (!cell->reads || cell->reads->thread != t->id) {
        sw_access *read = sw_check_alloc(c, 1, sizeof *read);
        read->next = cell->reads;
        cell->reads = read;
    }
    *cell->reads = (sw_access){ t->id, t->clock[t->id], lent, cell->reads->next };
}

const sw_symbol **sw_memory_read(sw_checker *c, sw_thread *t, sw_slice slice)
{
    if (slice.buffer == SW_SCRATCH) {
        if (!t->scratch || !sw_slice_equal(slice, t->scratch_slice))
            sw_check_fail_at(c, t, "scratch does not hold this slice");
        t->scratch_unread = false;
        return t->scratch;
    }
    const sw_symbol **symbols = sw_check_alloc(c, slice.span, sizeof(sw_symbol *));
    for (int i = 0; i < slice.span; i++) {
        sw_cell *cell = cell_in(c, t->call, t->rank, slice, i, t->chunk);

        if (!cell)
            continue;
        if (!happens_before(&cell->write, t))
            sw_check_fail_at(c, t, "the read races with another lane's write");
        if (!cell->symbol)
            sw_check_fail_at(c, t, "a block is read before it is written");
        add_read(c, cell, t, false);
        symbols[i] = cell->symbol;
    }
    return symbols;
}

static void write_cell(sw_checker *c, const sw_thread *t, sw_cell *cell, const sw_symbol *symbol)
{
    const char *wrong_loan = "a lent block may be overwritten before it is released";

    if (cell->loans > 0)
        sw_check_fail_at(c, t, wrong_loan);
    if (!happens_before(&cell->write, t))
        sw_check_fail_at(c, t, "the write races with another lane's write");
    for (const sw_access *read = cell->reads; read; read = read->next)
        if (!happens_before(read, t))
            sw_check_fail_at(c, t,
                             read->lent ? wrong_loan : "the write races with another lane's read");
    *cell = (sw_cell){ symbol, { t->id, t->clock[t->id] } };
}

void sw_memory_write(sw_checker *c, sw_thread *t, sw_slice slice, const sw_symbol **symbols)
{
    if (slice.buffer == SW_SCRATCH) {
        if (t->scratch_unread)
            sw_check_fail_at(c, t, "scratch is overwritten before it is read");
        t->scratch = symbols;
        t->scratch_slice = slice;
        t->scratch_unread = true;
        return;
    }
    for (int i = 0; i < slice.span; i++) {
        sw_cell *cell = cell_in(c, t->call, t->rank, slice, i, t->chunk);
        if (cell)
            write_cell(c, t, cell, symbols[i]);
    }
}

/* A borrower may read at any time up to its release, so the release counts as the read. */
static void count_loan(sw_checker *c, int rank, const sw_message *message, int change,
                       const sw_thread *reader)
{
    sw_part_of(c, message->call, rank)->loans += change;
    for (int i = 0; i < message->put->slice.span; i++) {
        sw_cell *cell = cell_in(c, message->call, rank, message->put->slice, i, message->chunk);

        if (cell)
            cell->loans += change;
        if (cell && reader)
            add_read(c, cell, reader, true);
    }
}

void sw_memory_lend(sw_checker *c, int rank, const sw_message *message)
{
    count_loan(c, rank, message, 1, NULL);
}

void sw_memory_return(sw_checker *c, int rank, const sw_message *message, const sw_thread *borrower)
{
    count_loan(c, rank, message, -1, borrower);
}

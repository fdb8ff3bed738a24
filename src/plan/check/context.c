/* The checker's faults, memory and vector clocks. */
#include "plan/check/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct sw_arena {
    sw_arena *older;
    size_t used, size; /* in words */
    void *words[];
};

void sw_check_fail(sw_checker *c, const char *format, ...)
{
    char text[SW_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    c->status = sw_fail(SW_ERR_INTERNAL, "%s", text);
    longjmp(c->stop, 1);
}

void sw_check_fail_at(sw_checker *c, const sw_thread *t, const char *what)
{
    const sw_plan *plan = &c->calls[t->call].plans[t->rank];

    sw_check_fail(c, "call %d (%s %s), rank %d of %d, lane %d, step %d, chunk %d: %s", t->call,
                  sw_algo_names[plan->algo], sw_collective_names[plan->collective], t->rank,
                  c->size, t->lane, t->step, t->chunk, what);
}

void *sw_check_alloc(sw_checker *c, int count, size_t item_size)
{
    const size_t usual = 4096;
    size_t words = ((size_t)count * item_size + sizeof(void *) - 1) / sizeof(void *);

    if (!c->arena || c->arena->size - c->arena->used < words) {
        size_t size = words > usual ? words : usual;
        sw_arena *arena = calloc(1, sizeof *arena + size * sizeof(void *));
        if (!arena) {
            c->status = sw_fail_memory("the checker");
            longjmp(c->stop, 1);
        }
        arena->older = c->arena;
        arena->size = size;
        c->arena = arena;
    }
    c->arena->used += words;
    return c->arena->words + c->arena->used - words;
}

void sw_check_free(sw_checker *c)
{
    while (c->arena) {
        sw_arena *older = c->arena->older;
        free(c->arena);
        c->arena = older;
    }
}

int *sw_clock_new(sw_checker *c)
{
    return sw_check_alloc(c, c->thread_count + 1, sizeof(int));
}

void sw_clock_join(const sw_checker *c, int *clock, const int *other)
{
    for (int i = 0, count = c->thread_count + 1; i < count; i++)
        clock[i] = other[i] > clock[i] ? other[i] : clock[i];
}

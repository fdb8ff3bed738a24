/* A mixture-of-experts layer: each rank has two experts, and expert e multiplies by e + 1.
 *
 *   cc moe.c $(pkg-config --cflags --libs switchyard) -o moe
 *   mpirun -n 2 ./moe
 */
#include <stdio.h>
#include <stdlib.h>
#include <switchyard.h>

enum { HIDDEN = 4, TOP_K = 2, TOKENS = 3, LOCAL_EXPERTS = 2 };

typedef struct {
    float (*rows)[HIDDEN];
    int first_expert;
} experts;

static void must(sw_status status)
{
    if (status != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        exit(1);
    }
}

/* An expert starts on some rows while others are still on their way. */
static void run_expert(void *context, int expert, size_t first_row, size_t row_count)
{
    const experts *own = context;

    for (size_t row = first_row; row < first_row + row_count; row++)
        for (int i = 0; i < HIDDEN; i++)
            own->rows[row][i] *= (float)(own->first_expert + expert + 1);
}

int main(void)
{
    sw_comm *comm;
    sw_moe *moe;
    sw_moe_route *route;

    must(sw_comm_init_from_env(&comm, NULL));
    int rank = sw_comm_rank(comm), expert_count = LOCAL_EXPERTS * sw_comm_size(comm);
    sw_moe_config config = { sizeof config, HIDDEN, TOP_K, (size_t)expert_count, TOKENS, SW_F32 };
    must(sw_moe_create(comm, &config, &moe));
    must(sw_moe_route_create(moe, &route));

    float x[TOKENS][HIDDEN] = { { 1 }, { 10 }, { 100 } }, y[TOKENS][HIDDEN];
    int64_t ids[TOKENS][TOP_K] = { { 0, expert_count - 1 }, { rank, -1 }, { 1, 1 } };
    float weights[TOKENS][TOP_K] = { { 0.5f, 0.5f }, { 1, 0 }, { 0.25f, 0.75f } };
    sw_moe_tokens tokens = { sizeof tokens, TOKENS, x, .ids = ids, .weights = weights[0] };
    must(sw_moe_dispatch_send(route, &tokens, NULL));

    /* Counts travel first, so the rows can be allocated exactly. */
    sw_moe_route_info info = { sizeof info };
    must(sw_moe_route_get_info(route, 0, &info));
    experts own = { malloc(info.row_count * sizeof *own.rows), LOCAL_EXPERTS * rank };
    sw_moe_rows rows = { sizeof rows, info.row_count, .rows = own.rows, .arrived = run_expert,
                         .context = &own };
    must(sw_moe_dispatch_receive(route, &rows, NULL));

    sw_moe_sums sums = { sizeof sums, own.rows, y };
    must(sw_moe_combine(route, &sums, NULL));
    printf("rank %d ran %zu rows, and its tokens are now %g %g %g\n", rank, info.row_count, y[0][0],
           y[1][0], y[2][0]);

    free(own.rows);
    must(sw_moe_destroy(moe));
    must(sw_comm_destroy(comm));
    return 0;
}

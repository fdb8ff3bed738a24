/* A prefill job moves a KV cache to a decode job, each layer as soon as it is computed.
 *
 *   mpirun -n 2 ./kv_cache prefill id.bin &
 *   mpirun -n 2 ./kv_cache decode id.bin
 */
#include "two_jobs.h"

enum { LAYERS = 8, POOL_PAGES = 64, PAGE_VALUES = 1024, REQUEST_PAGES = 5, LAYER_DONE = 0 };

typedef float layer_pool[POOL_PAGES][PAGE_VALUES];

static float value_of(int rank, int layer, int page, int i)
{
    return (float)(rank + 10 * layer + 100 * page + i);
}

static void prefill(const two_jobs *jobs, sw_window *window)
{
    static const uint32_t own_pages[REQUEST_PAGES] = { 3, 4, 5, 40, 12 };
    layer_pool *cache = sw_window_pointer(window, jobs->rank);
    int decoder = jobs->sizes[0] + jobs->rank;
    uint32_t their_pages[REQUEST_PAGES];
    sw_pages pages = { .size = sizeof pages,
                       .count = REQUEST_PAGES,
                       .page_size = sizeof cache[0][0],
                       .source_pages = own_pages,
                       .target_pages = their_pages };

    must(sw_recv(jobs->all, their_pages, sizeof their_pages, decoder, 0, NULL, NULL));
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int page = 0; page < REQUEST_PAGES; page++)
            for (int i = 0; i < PAGE_VALUES; i++)
                cache[layer][own_pages[page]][i] = value_of(jobs->rank, layer, page, i);
        /* It travels while the next layer is computed. */
        must(sw_put_pages(window, decoder, layer * sizeof(layer_pool), cache[layer], &pages,
                          LAYER_DONE));
    }
    must(sw_flush(window));
}

static void decode(const two_jobs *jobs, sw_window *window)
{
    static const uint32_t free_pages[REQUEST_PAGES] = { 63, 7, 8, 20, 0 };
    layer_pool *cache = sw_window_pointer(window, sw_comm_rank(jobs->all));

    must(sw_send(jobs->all, free_pages, sizeof free_pages, jobs->rank, 0, NULL));
    for (int layer = 0; layer < LAYERS; layer++) {
        must(sw_signal_wait(window, jobs->rank, LAYER_DONE, (uint64_t)layer + 1));
        for (int page = 0; page < REQUEST_PAGES; page++)
            for (int i = 0; i < PAGE_VALUES; i++)
                require(cache[layer][free_pages[page]][i] == value_of(jobs->rank, layer, page, i),
                        "a page is wrong");
    }
    printf("decode rank %d has %d layers of %d pages\n", jobs->rank, LAYERS, REQUEST_PAGES);
}

int main(int argc, char **argv)
{
    two_jobs jobs = join_two_jobs(argc, argv, "prefill", "decode");
    sw_window *window;

    require(jobs.sizes[0] == jobs.sizes[1], "the two jobs need equally many ranks");
    must(sw_window_create(jobs.all, LAYERS * sizeof(layer_pool), &window, NULL));
    (jobs.side == 0 ? prefill : decode)(&jobs, window);
    must(sw_window_destroy(window));
    must(sw_comm_destroy(jobs.all));
    return 0;
}

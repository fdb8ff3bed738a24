/* Each rank writes a greeting into the next rank's window, and waits for its own.
 *
 *   cc put_signal.c $(pkg-config --cflags --libs switchyard) -o put_signal
 *   mpirun -n 2 ./put_signal
 */
#include <stdio.h>
#include <stdlib.h>
#include <switchyard.h>

enum { GREETING_SIZE = 64, ARRIVED = 0 /* the index of our signal */ };

static void must(sw_status status)
{
    if (status != SW_OK) {
        fprintf(stderr, "%s: %s\n", sw_status_name(status), sw_last_error());
        exit(1);
    }
}

int main(void)
{
    sw_comm *comm;
    sw_window *window;
    char greeting[GREETING_SIZE] = "";

    must(sw_comm_init_from_env(&comm, NULL));
    must(sw_window_create(comm, GREETING_SIZE, &window, NULL));

    int rank = sw_comm_rank(comm), size = sw_comm_size(comm);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    snprintf(greeting, sizeof greeting, "hello from rank %d", rank);
    must(sw_put_signal(window, next, 0, greeting, sizeof greeting, ARRIVED));

    /* Once the previous rank's signal reads 1, its put is visible. */
    must(sw_signal_wait(window, previous, ARRIVED, 1));
    printf("rank %d got \"%s\"\n", rank, (const char *)sw_window_pointer(window, rank));

    must(sw_flush(window)); /* `greeting` is ours again */
    must(sw_window_destroy(window));
    must(sw_comm_destroy(comm));
    return 0;
}

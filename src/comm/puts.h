/* What single puts and batches of them share. `name` is the call's, for the message. */
#ifndef SW_COMM_PUTS_H
#define SW_COMM_PUTS_H

#include "comm/arguments.h"

/* With `optional`, the index may be SW_NO_SIGNAL. */
sw_status sw_check_put(const char *name, const sw_window *window, const sw_piece *piece,
                       uint32_t index, bool optional);
sw_status sw_check_gpu_put(const char *name, const sw_window *window, const sw_piece *piece,
                           uint32_t index, bool optional);

/* With the lock held, and unless `status` is an error: put, signal, and send all that is queued for
 * the peer, waiting if that is too much. Then leave as sw_comm_leave does. */
sw_status sw_put_and_leave(const char *name, sw_window *window, const sw_piece *piece,
                           uint32_t index, sw_status status);

#endif

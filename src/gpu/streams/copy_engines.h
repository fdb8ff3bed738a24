/* All-gather, all-to-all and messages with no kernel, for SW_CALL_COPY_ENGINES.
 *
 * A copy's addresses are fixed when it goes onto its stream, and nothing on the GPU can compare two
 * calls. So the ranks' hosts meet first, and exchange signatures and the addresses of their
 * registered inputs. Unless all come with the same call, all launch kernels, which name any
 * mismatch. Otherwise each receiver's stream waits for the sender's and copies from it, so no peer
 * ever writes a caller's buffer.
 *
 * The caller holds the stream lock, and from sw_copy_engines_start on the context is current. The
 * functions are listed in the order in which a group of calls needs them.
 */
#ifndef SW_GPU_STREAMS_COPY_ENGINES_H
#define SW_GPU_STREAMS_COPY_ENGINES_H

#include "gpu/runtime/hold.h"

/* Collective, while the GPU is being attached. It leaves gpu->copy_engines NULL where this rank has
 * no peer on its node whose memory it maps. The other functions need it. */
sw_status sw_copy_engines_open(const sw_gpu_hold *hold);

/* Whether they serve collectives of this kind. `engines` may be NULL. */
bool sw_copy_engines_suit(const sw_copy_engines *engines, const sw_call *call);

/* Number a group's messages, and leave SW_ROUTE_WANTED only on calls that need a rendezvous.
 * Returns whether there are any. Every group comes here, since both ends must count all messages.
 */
bool sw_copy_engines_enlist(sw_copy_engines *engines, sw_request *calls, bool captured)
    __attribute__((nonnull(1)));

/* Take each of those calls as far as it goes without waiting. It returns SW_BLOCKED until all have
 * SW_ROUTE_COPIES or SW_ROUTE_KERNEL, which takes a limited time. */
sw_status sw_copy_engines_meet(sw_copy_engines *engines, sw_request *calls);

/* Whether any has SW_ROUTE_COPIES. If so, the rest follow. */
bool sw_copy_engines_have_work(const sw_copy_engines *engines);

/* On the group's main stream, ahead of its calls: offer its sends, and fork for its receives. */
sw_status sw_copy_engines_start(sw_copy_engines *engines, void *stream);

/* The group's next collective that has SW_ROUTE_COPIES. */
sw_status sw_copy_engines_run_collective(sw_copy_engines *engines, void *stream);

/* After the group's kernels, which a wait could hold up in a shared hardware queue. */
sw_status sw_copy_engines_receive(sw_copy_engines *engines);

/* Have the main stream wait for the messages. */
sw_status sw_copy_engines_join(sw_copy_engines *engines, void *stream);

#endif

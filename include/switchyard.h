/* Switchyard: collective communication on one put/signal layer.
 *
 * Conventions for the whole interface:
 *   - A `size` is bytes and a `count` is elements. Buffers need no alignment.
 *   - A call that fails returns a status, and sw_last_error says why. After SW_ERR_ARGUMENT
 *     nothing was sent or written, and the communicator is as usable as before.
 *   - An options struct starts with its own size, and a zero field means the default, so
 *     `sw_call_options o = { .size = sizeof o };` is valid in every release. NULL means all
 *     defaults. Structs that the library fills in carry their size in the same way.
 *   - Any thread may make any call. Ranks must start a communicator's collectives in one order.
 */
#ifndef SWITCHYARD_H
#define SWITCHYARD_H

#include "switchyard/collectives.h"
#include "switchyard/comm.h"
#include "switchyard/core.h"
#include "switchyard/fusion.h"
#include "switchyard/gpu.h"
#include "switchyard/health.h"
#include "switchyard/moe.h"
#include "switchyard/window.h"

#endif

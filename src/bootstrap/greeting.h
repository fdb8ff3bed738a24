/* The handshake's three messages, as pure functions of bytes:
 *
 *   dialler: hello      label, nonce, proof
 *   gate:    challenge  nonce, proof over both nonces
 *   dialler: answer     proof over both nonces
 *
 * The hello's proof could be a replay. It only spares its sender the treatment of a stranger.
 * This format is the same in every wire version, so that the meeting can report a difference. */
#ifndef SW_BOOTSTRAP_GREETING_H
#define SW_BOOTSTRAP_GREETING_H

#include "bootstrap/secret.h"

typedef struct {
    char magic[8];
    uint64_t label;
    sw_secret nonce, proof;
} sw_greeting;

typedef enum { SW_HELLO, SW_CHALLENGE, SW_ANSWER } sw_greeting_step;

/* What both ends know once the hello and the challenge have crossed. */
typedef struct {
    uint64_t label;
    sw_secret dialler_nonce, gate_nonce;
} sw_transcript;

sw_greeting sw_greeting_make(sw_greeting_step step, const sw_secret *secret,
                             const sw_transcript *transcript);

/* A challenge that proves nothing, for a dialler with another secret. */
sw_greeting sw_greeting_refusal(void);

typedef enum {
    SW_GREETING_PARTIAL,
    SW_GREETING_FOREIGN, /* not this protocol */
    SW_GREETING_UNPROVEN,
    SW_GREETING_PROVEN,
} sw_greeting_verdict;

/* Judge the first `size` bytes of a message. One that is proven is added to the transcript. */
sw_greeting_verdict sw_greeting_judge(sw_greeting_step step, const sw_secret *secret,
                                      sw_transcript *transcript, const void *bytes, size_t size);

#endif

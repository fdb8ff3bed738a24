/* The handshake's messages. */
#include "bootstrap/greeting.h"

#include <string.h>

static const sw_greeting blank[] = {
    [SW_HELLO] = { "SWYhelo" },
    [SW_CHALLENGE] = { "SWYchal" },
    [SW_ANSWER] = { "SWYansw" },
};

sw_greeting sw_greeting_make(sw_greeting_step step, const sw_secret *secret,
                             const sw_transcript *transcript)
{
    static const sw_purpose purposes[] = { SW_FOR_HELLO, SW_FOR_CHALLENGE, SW_FOR_ANSWER };
    size_t known = step == SW_HELLO ? offsetof(sw_transcript, gate_nonce) : sizeof *transcript;
    sw_greeting greeting = blank[step];

    greeting.label = transcript->label;
    greeting.nonce = step == SW_HELLO ? transcript->dialler_nonce : transcript->gate_nonce;
    greeting.proof = sw_derive(secret, purposes[step], transcript, known);
    return greeting;
}

sw_greeting sw_greeting_refusal(void)
{
    return blank[SW_CHALLENGE];
}

sw_greeting_verdict sw_greeting_judge(sw_greeting_step step, const sw_secret *secret,
                                      sw_transcript *transcript, const void *bytes, size_t size)
{
    sw_transcript claimed = *transcript;
    sw_greeting got;

    if (memcmp(bytes, blank[step].magic, size < sizeof got.magic ? size : sizeof got.magic) != 0)
        return SW_GREETING_FOREIGN;
    if (size < sizeof got)
        return SW_GREETING_PARTIAL;
    memcpy(&got, bytes, sizeof got);
    if (step == SW_HELLO)
        claimed = (sw_transcript){ got.label, got.nonce };
    else if (step == SW_CHALLENGE)
        claimed.gate_nonce = got.nonce;
    sw_greeting due = sw_greeting_make(step, secret, &claimed);
    if (got.label != due.label || !sw_secret_equal(&got.nonce, &due.nonce) ||
        !sw_secret_equal(&got.proof, &due.proof))
        return SW_GREETING_UNPROVEN;
    *transcript = claimed;
    return SW_GREETING_PROVEN;
}

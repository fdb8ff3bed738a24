/* The handshake: a message is proven if, and only if, it is byte for byte what the holder of the
 * secret sent. */
#include "input.h"

#include "bootstrap/greeting.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static const sw_secret ours = { { 1 } }, theirs = { { 2 } };
    input in = { bytes, size };
    sw_greeting_step step = (sw_greeting_step)(take_byte(&in) % 3);
    bool has_secret = take_byte(&in) % 4;
    size_t length = sizeof(sw_greeting) - take_byte(&in) % (sizeof(sw_greeting) + 1);
    sw_transcript sent = { 0 }, known = { 0 };

    take_edits(&in, &sent, sizeof sent);
    if (step == SW_HELLO)
        sent.gate_nonce = known.gate_nonce;
    else
        known = (sw_transcript){ sent.label, sent.dialler_nonce };
    if (step == SW_ANSWER)
        known = sent;
    sw_greeting genuine = sw_greeting_make(step, has_secret ? &ours : &theirs, &sent);
    sw_greeting edited = genuine;
    sw_transcript before = known;
    char *heard = malloc(length + !length);

    CHECK(heard);
    take_edits(&in, &edited, sizeof edited);
    memcpy(heard, &edited, length);
    sw_greeting_verdict verdict = sw_greeting_judge(step, &ours, &known, heard, length);
    free(heard);
    if (memcmp(edited.magic, genuine.magic, sw_min(length, sizeof genuine.magic)) != 0)
        CHECK_EQ(verdict, SW_GREETING_FOREIGN);
    else if (length < sizeof edited)
        CHECK_EQ(verdict, SW_GREETING_PARTIAL);
    else if (has_secret && !memcmp(&edited, &genuine, sizeof edited))
        CHECK_EQ(verdict, SW_GREETING_PROVEN);
    else
        CHECK_EQ(verdict, SW_GREETING_UNPROVEN);
    CHECK(!memcmp(&known, verdict == SW_GREETING_PROVEN ? &sent : &before, sizeof known));
    return 0;
}

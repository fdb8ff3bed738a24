/* Whether one NIC reaches another, in the virtual machine of scripts/softroce-vm. */
#include "support/check.h"
#include "transports/transport.h"

int main(void)
{
    sw_settings settings;

    CHECK_OK(sw_settings_load(&settings));
    /* The second answers are remembered ones. */
    for (int i = 0; i < 2; i++) {
        CHECK(!sw_verbs_transport.reaches(&settings, "rxe0:1", "rxe1:1"));
        CHECK(sw_verbs_transport.reaches(&settings, "rxe0:1", "rxe0:1"));
        CHECK(sw_verbs_transport.reaches(&settings, "rxe1", "rxe1:1"));
        CHECK(!sw_verbs_transport.reaches(&settings, "rxe0:1", "rxe:1"));
    }
    return 0;
}

/* What sw-perf can run in place of a collective. */
#ifndef SW_PERF_COMMANDS_H
#define SW_PERF_COMMANDS_H

#include "options.h"

struct command {
    const char *name;
    const char *flags; /* the long names of those that it takes, separated by spaces */
    const char *help;
    int (*run)(const options *opts); /* collective; returns the exit status */
    /* Further checks, or NULL. False, with the reason in `error`. */
    bool (*fits)(options *opts, int ranks);
    int hidden;    /* its own default, or 0 */
    bool one_size; /* -b stands in for -e */
};

/* It ends with an entry that has no name. */
extern const command commands[];

#endif

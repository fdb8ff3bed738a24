/* The subcommands of sw-info. Each gets the arguments from its own name on, without --json. */
#ifndef SW_TOOLS_COMMANDS_H
#define SW_TOOLS_COMMANDS_H

#include "base/settings.h"

sw_status show_system(const sw_settings *settings, bool json, int argc, char **argv);
sw_status show_settings(const sw_settings *settings, bool json, int argc, char **argv);
sw_status show_topology(const sw_settings *settings, bool json, int argc, char **argv);
sw_status show_plan(const sw_settings *settings, bool json, int argc, char **argv);
sw_status show_job(const sw_settings *settings, bool json, int argc, char **argv);

#endif

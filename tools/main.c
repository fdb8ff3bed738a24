/* sw-info: chooses the subcommand and reports its error. */
#include "commands.h"

#include "base/ignored.h"
#include "base/parse.h"
#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static const struct {
    const char *name, *arguments, *help;
    sw_status (*run)(const sw_settings *settings, bool json, int argc, char **argv);
} commands[] = {
    { "system", "",
      "Version, transports, GPU kernels, CPU features, and each setting's value and source.\n"
      "    The default.",
      show_system },
    { "settings", "", "Each setting with its value, default, alias and meaning.", show_settings },
    { "topology", "",
      "Sockets, GPUs and NICs, their distances, and the NICs that each GPU takes: of this "
      "machine,\n"
      "    or of the one in SW_TOPO_FILE.",
      show_topology },
    { "plan",
      " COLLECTIVE [--size 1M] [--ranks 2] [--nodes 1] [--domains 1] [--cores N]\n"
      "        [--type fp32] [--op sum] [--rank 0] [--root 0] [--gpu] [--rmsnorm HIDDEN]",
      "The algorithms weighed for a call, their predicted times, and one rank's plan.\n"
      "    --size is the larger buffer, as in sw-perf. --domains (sockets or NVLink domains) and\n"
      "    --cores are for each node; by default each rank has a core. --gpu describes a stream\n"
      "    call, with an H100 for each rank and an NVSwitch for each domain; it needs no GPU.\n"
      "    --rmsnorm fuses that into an all_reduce, on rows of HIDDEN elements.",
      show_plan },
    { "job", " [PID]",
      "Each rank of the jobs that run on this host, or of those that this process is in: whom it\n"
      "    waits for, its recent calls, and whether a rank is late or a link is slow.",
      show_job },
};

enum { NUM_COMMANDS = sizeof commands / sizeof *commands };

static bool has_argument(int argc, char **argv, const char *spellings)
{
    for (int i = 1; i < argc; i++)
        if (sw_parse_word(argv[i], &spellings, 1) == 0)
            return true;
    return false;
}

/* Remove a flag wherever it stands, and say whether it was there. */
static bool take_flag(int *argc, char **argv, const char *flag)
{
    int given = *argc;

    *argc = 0;
    for (int i = 0; i < given; i++)
        if (strcmp(argv[i], flag) != 0)
            argv[(*argc)++] = argv[i];
    argv[*argc] = NULL;
    return *argc < given;
}

static sw_status run_command(int argc, char **argv)
{
    bool json = take_flag(&argc, argv, "--json");
    sw_settings settings;
    int i = 0;

    while (argc > 0 && i < NUM_COMMANDS && sw_parse_word(argv[0], &commands[i].name, 1) != 0)
        i++;
    if (i == NUM_COMMANDS)
        return sw_fail(SW_ERR_ARGUMENT, "unknown command \"%s\" (see --help)", argv[0]);
    if (argc > 1 && commands[i].arguments[0] == '\0')
        return sw_fail(SW_ERR_ARGUMENT, "unexpected argument \"%s\"", argv[1]);

    sw_status status = sw_settings_load(&settings);
    if (status)
        return status;
    sw_settings_warn(&settings, false);
    return commands[i].run(&settings, json, argc, argv);
}

int main(int argc, char **argv)
{
    sw_status status = SW_OK;

    if (has_argument(argc, argv, "help|h")) {
        for (int i = 0; i < NUM_COMMANDS; i++)
            printf("sw-info %s%s\n    %s\n", commands[i].name, commands[i].arguments,
                   commands[i].help);
        puts("With --json, all but job print one JSON object.");
    } else if (has_argument(argc, argv, "version")) {
        printf("Switchyard %d.%d.%d\n", SW_VERSION_MAJOR, SW_VERSION_MINOR, SW_VERSION_PATCH);
    } else {
        status = run_command(argc - 1, argv + 1);
    }
    if (status == SW_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = sw_fail_errno(NULL, "cannot write the output");
    if (status == SW_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "sw-info: %s\n", sw_last_error());
    return status == SW_ERR_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
}

/* What a program built for any NCCL relies on: values, layouts, and an answer from every name. The
 * argument is the list of NCCL's functions. */
#include "harness.h"

#include <dlfcn.h>
#include <regex.h>

static void values_and_layouts_are_nccls(void)
{
    const int types[] = { ncclChar,   ncclUint8,    ncclInt,        ncclUint32,
                          ncclInt64,  ncclUint64,   ncclHalf,       ncclFloat,
                          ncclDouble, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2 };
    const int results[] = { ncclSuccess,       ncclUnhandledCudaError, ncclSystemError,
                            ncclInternalError, ncclInvalidArgument,    ncclInvalidUsage,
                            ncclRemoteError,   ncclInProgress,         ncclTimeout };
    const int ops[] = { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg };
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    int version;

    for (int i = 0; i < 12; i++)
        CHECK(types[i] == i && (i >= 9 || results[i] == i) && (i >= 5 || ops[i] == i));
    CHECK(sizeof(ncclUniqueId) == 128 && sizeof(ncclCollConfig_t) == 72);
    CHECK(config.size == 72 && config.magic == 0xcafebeef && config.nvlsCTAs == INT_MIN);
    CHECK(offsetof(ncclConfig_t, netName) == 32 && offsetof(ncclConfig_t, commName) == 48);
    CHECK_EQ(NCCL_VERSION(2, 8, 4), 2804);
    CHECK_NCCL(pncclGetVersion(&version));
    CHECK_EQ(version, 23203);
    CHECK_EQ(22707, NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH));
    CHECK_CONTAINS(ncclGetErrorString(ncclInvalidArgument), "invalid argument");
    CHECK_CONTAINS(ncclGetErrorString(ncclNumResults), "unknown");
}

/* At the level INFO, the log says where settings come from. */
static void resetting_the_log_reads_its_settings(void)
{
    char path[40], text[3000] = "";
    FILE *log = tmpfile();

    CHECK(log);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(log));
    setenv("NCCL_DEBUG_FILE", path, 1);
    setenv("NCCL_DEBUG", "INFO", 1);
    ncclResetDebugInit();
    CHECK(fread(text, 1, sizeof text - 1, log));
    CHECK_CONTAINS(text, "info: SW_DEBUG_FILE comes from NCCL_DEBUG_FILE");
    fclose(log);
}

static bool matches(const char *name, const char *pattern)
{
    regex_t regex;

    CHECK_EQ(regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB), 0);
    bool found = regexec(&regex, name, 0, NULL, 0) == 0;
    regfree(&regex);
    return found;
}

/* They read no argument, so zeros serve. */
static void check_says_unsupported(const char *name, void *symbol)
{
    int (*function)(long, long, long, long, long, long);

    memcpy(&function, &symbol, sizeof symbol);
    int value = function(0, 0, 0, 0, 0, 0);
    if (matches(name, "RankTo|CalcSlots"))
        CHECK_EQ(value, -1);
    else if (!matches(name, "Team|DumpAll"))
        CHECK_EQ(value, ncclInvalidUsage);
    CHECK_CONTAINS(ncclGetLastError(NULL), name);
    CHECK_CONTAINS(ncclGetLastError(NULL), "not supported yet");
}

static void unsupported_functions_say_so(const char *list_path)
{
    static const char unsupported[] = "Param|Encryption|DevComm|Team(Cft|Ra)|LeInfo|"
                                      "GetMultimemDevicePointer|Requirement|CalcSlots";
    FILE *list = fopen(list_path, "r");
    char name[100];
    int refused = 0;

    CHECK(list);
    while (fscanf(list, "%99s", name) == 1) {
        void *symbol = dlsym(RTLD_DEFAULT, name);
        if (!symbol)
            FAIL("%s is missing", name);
        if (matches(name, unsupported)) {
            check_says_unsupported(name, symbol);
            refused++;
        }
    }
    fclose(list);
    CHECK_EQ(refused, 32);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 2);
    RUN(values_and_layouts_are_nccls);
    RUN(resetting_the_log_reads_its_settings);
    unsupported_functions_say_so(argv[1]);
    return 0;
}

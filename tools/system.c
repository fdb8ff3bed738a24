/* What this build, this CPU and this environment give a job. */
#include "commands.h"
#include "json.h"

#include "gpu/driver/module.h"
#include "reduce/reduce.h"
#include "transports/transport.h"

#include <sched.h>
#include <stdio.h>
#include <sys/utsname.h>

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)
#define VERSION VERSION_TEXT(SW_VERSION_MAJOR, SW_VERSION_MINOR, SW_VERSION_PATCH)

typedef struct {
    struct utsname system;
    int allowed;             /* CPUs */
    const char *features[8]; /* those that the kernels' choice rests on, up to a NULL */
    const char *simd, *best_simd;
} cpu_facts;

static void print_transports(const sw_settings *settings)
{
    puts("\nTransports");
    for (int i = 0; i < SW_NUM_TRANSPORTS; i++) {
        const char *state = settings->transports >> i & 1 ? "on" : "off";

        printf("  %-18s %s: %s\n", sw_transport_rows[i].name,
               sw_transports[i] ? state : "not built", sw_transport_rows[i].help);
    }
    printf("  %-18s %s: GPUs that map each other's memory, within a node\n", "nvlink",
           settings->transports & SW_TRANSPORTS_NVLINK ? "on" : "off");
}

static cpu_facts inspect_cpu(const sw_settings *settings)
{
    sw_simd best = sw_simd_best();
    cpu_facts cpu = { .simd = sw_simd_names[settings->simd < best ? settings->simd : best],
                      .best_simd = sw_simd_names[best] };
    cpu_set_t allowed;

    uname(&cpu.system);
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cpu.allowed = CPU_COUNT(&allowed);
#if defined(__x86_64__)
    int count = 0;
#define FEATURE(name) (void)(__builtin_cpu_supports(name) && (cpu.features[count++] = (name)))
    FEATURE("sse2");
    FEATURE("avx");
    FEATURE("avx2");
    FEATURE("avx512f");
    FEATURE("avx512bw");
    FEATURE("avx512dq");
    FEATURE("avx512vl");
#endif
    return cpu;
}

static void print_cpu(const cpu_facts *cpu)
{
    printf("\nCPU\n  %-18s %s\n", "architecture", cpu->system.machine);
    if (cpu->allowed)
        printf("  %-18s %d\n", "allowed CPUs", cpu->allowed);
    printf("  %-18s%s", "features",
           cpu->features[0] ? "" : " none beyond the architecture's baseline are used");
    for (const char *const *feature = cpu->features; *feature; feature++)
        printf(" %s", *feature);
    printf("\n  %-18s %s (the best here is %s)\n", "SIMD level", cpu->simd, cpu->best_simd);
}

static void print_kernels(void)
{
    printf("\nGPU kernels\n  %-18s %s\n", "built for", sw_kernel_summary);
    printf("  %-18s %s\n", "for other GPUs", sw_kernel_remedy);
}

static void print_settings(const sw_settings *settings, bool explain)
{
    for (size_t i = 0; i < sw_setting_count(); i++) {
        sw_setting_info info;

        sw_setting_describe(settings, i, &info);
        printf("%s%-18s %s\n", explain ? "" : "  ", info.name,
               info.value[0] ? info.value : "(unset)");
        if (!explain)
            continue;
        printf("    %s\n", info.help);
        if (info.values[0])
            printf("    Values: %s\n", info.values);
        if (info.initial[0])
            printf("    Default: %s\n", info.initial);
        if (info.aliases[0])
            printf("    Alias: %s\n", info.aliases);
        sw_place_text source = sw_setting_source(settings, info.name);
        if (source.text[0])
            printf("    From: %s\n", source.text);
    }
}

static void print_sources(const sw_settings *settings)
{
    const char *heading = "\nSources, from the environment where no file is named\n";

    for (size_t i = 0; i < sw_setting_count(); i++) {
        sw_place_text source = sw_setting_source(settings, sw_setting_name(i));

        if (!source.text[0])
            continue;
        printf("%s  %s: %s\n", heading, sw_setting_name(i), source.text);
        heading = "";
    }
}

static void put_settings(const sw_settings *settings)
{
    json_open("settings", '{');
    for (size_t i = 0; i < sw_setting_count(); i++) {
        sw_setting_info info;

        sw_setting_describe(settings, i, &info);
        json_open(info.name, '{');
        json_text("value", info.value);
        json_text("source", sw_setting_source(settings, info.name).text);
        json_text("default", info.initial);
        json_text("aliases", info.aliases);
        json_text("help", info.help);
        json_close('}');
    }
    json_close('}');
}

static void put_transport(const char *name, bool built, bool allowed)
{
    json_open(name, '{');
    json_bool("built", built);
    json_bool("on", built && allowed);
    json_close('}');
}

static void put_system(const sw_settings *settings, const cpu_facts *cpu)
{
    json_begin();
    json_text("switchyard", VERSION);
    json_open("transports", '{');
    for (int i = 0; i < SW_NUM_TRANSPORTS; i++)
        put_transport(sw_transport_rows[i].name, sw_transports[i], settings->transports >> i & 1);
    put_transport("nvlink", true, settings->transports & SW_TRANSPORTS_NVLINK);
    json_close('}');
    json_open("gpu_kernels", '[');
    for (const int *arch = sw_kernel_archs; *arch; arch++)
        json_number(NULL, (uint64_t)*arch);
    json_close(']');
    json_open("cpu", '{');
    json_text("architecture", cpu->system.machine);
    json_number("allowed", (uint64_t)cpu->allowed);
    json_open("features", '[');
    for (const char *const *feature = cpu->features; *feature; feature++)
        json_text(NULL, *feature);
    json_close(']');
    json_text("simd", cpu->simd);
    json_text("best_simd", cpu->best_simd);
    json_close('}');
    put_settings(settings);
    json_close('}');
}

sw_status show_system(const sw_settings *settings, bool json, int argc, char **argv)
{
    cpu_facts cpu = inspect_cpu(settings);

    (void)argc, (void)argv;
    if (json) {
        put_system(settings, &cpu);
        return SW_OK;
    }
    puts("Switchyard " VERSION);
    print_transports(settings);
    print_kernels();
    print_cpu(&cpu);
    puts("\nSettings");
    print_settings(settings, false);
    print_sources(settings);
    return SW_OK;
}

sw_status show_settings(const sw_settings *settings, bool json, int argc, char **argv)
{
    (void)argc, (void)argv;
    if (json) {
        json_begin();
        put_settings(settings);
        json_close('}');
    } else {
        print_settings(settings, true);
    }
    return SW_OK;
}

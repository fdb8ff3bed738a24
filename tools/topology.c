/* sw-info topology: the machine's sockets, GPUs and NICs, and who takes which NIC. */
#include "commands.h"
#include "json.h"

#include "topology/locality.h"

#include <stdio.h>
#include <string.h>

static const char *const distances[] = {
    [SW_SAME_SWITCH] = "switch",      [SW_SAME_ROOT_PORT] = "switches",
    [SW_SAME_HOST_BRIDGE] = "bridge", [SW_SAME_NUMA_NODE] = "numa",
    [SW_SAME_SOCKET] = "socket",      [SW_ELSEWHERE] = "far",
};

static void print_number(uint64_t plus_one)
{
    if (plus_one)
        printf(" %6u", (unsigned)(plus_one - 1));
    else
        printf(" %6s", "-");
}

static void put_user(const char *name, uint64_t socket, uint64_t domain,
                     const sw_hardware *hardware, const sw_location *location,
                     const sw_nic_option *options)
{
    json_open(NULL, '{');
    json_text("name", name);
    if (socket)
        json_number("socket", socket - 1);
    if (domain)
        json_number("domain", domain - 1);
    json_open("nics", '{');
    for (int i = 0; i < hardware->nic_count; i++) {
        json_open(options[i].name, '{');
        json_text("distance",
                  distances[sw_distance_between(location, &hardware->nics[i].location)]);
        json_bool("chosen", options[i].chosen);
        json_close('}');
    }
    json_close('}');
    json_close('}');
}

static void print_user(const sw_locality *locality, const char *name, uint64_t domain, bool json)
{
    const sw_hardware *hardware = locality->hardware;
    const sw_location *location = &locality->users[locality->me];
    sw_nic_option options[SW_MAX_NICS];

    for (int i = 0; i < hardware->nic_count; i++)
        snprintf(options[i].name, sizeof options[i].name, "%s", hardware->nics[i].name);
    sw_choose_nics(locality, options, hardware->nic_count, false);
    if (json) {
        put_user(name, location->within[SW_SAME_SOCKET], domain, hardware, location, options);
        return;
    }
    printf("  %-16s", name);
    print_number(location->within[SW_SAME_SOCKET]);
    print_number(domain);
    for (int i = 0; i < hardware->nic_count; i++)
        if (options[i].chosen)
            printf("  %s", options[i].name);
    putchar('\n');
}

static void print_distances(const sw_hardware *hardware, const sw_location *cpus)
{
    printf("\nDistances\n  %-16s %-8s", "NIC", "process");
    for (int gpu = 0; gpu < hardware->gpu_count; gpu++)
        printf(" GPU %-4d", gpu);
    for (const sw_device *nic = hardware->nics; nic < hardware->nics + hardware->nic_count; nic++) {
        printf("\n  %-16s %-8s", nic->name, distances[sw_distance_between(cpus, &nic->location)]);
        for (int gpu = 0; gpu < hardware->gpu_count; gpu++)
            printf(" %-8s",
                   distances[sw_distance_between(&hardware->gpus[gpu].location, &nic->location)]);
    }
    putchar('\n');
}

static void print_heading(const sw_settings *settings, const sw_hardware *hardware, bool json)
{
    if (json) {
        json_begin();
        json_number("sockets", (uint64_t)hardware->socket_count);
        json_number("gpus", (uint64_t)hardware->gpu_count);
        json_number("nics", (uint64_t)hardware->nic_count);
        json_open("ranks", '[');
        return;
    }
    printf("%s: sockets %d, GPUs %d, RDMA NICs %d\n\n",
           settings->topo_file[0] ? settings->topo_file : "This machine", hardware->socket_count,
           hardware->gpu_count, hardware->nic_count);
    printf("  %-16s %6s %6s  %s\n", "rank", "socket", "domain",
           "NICs, if all are active and allowed");
}

sw_status show_topology(const sw_settings *settings, bool json, int argc, char **argv)
{
    static sw_hardware hardware;
    sw_location spots[SW_MAX_GPUS];
    sw_placement placement;
    sw_status status = sw_hardware_load(&hardware, settings->topo_file);

    (void)argc, (void)argv;
    if (status)
        return status;
    sw_placement_find(&placement, settings->host_id);
    sw_location cpus = sw_location_of_cpus(&hardware, placement.cpus);
    print_heading(settings, &hardware, json);
    print_user(&(sw_locality){ &hardware, false, &cpus, 1, 0 }, "this process",
               cpus.within[SW_SAME_SOCKET], json);
    for (int gpu = 0; gpu < hardware.gpu_count; gpu++)
        spots[gpu] = hardware.gpus[gpu].location;
    for (int gpu = 0; gpu < hardware.gpu_count; gpu++) {
        char name[80];

        snprintf(name, sizeof name, "%d %s", gpu, hardware.gpus[gpu].name);
        print_user(&(sw_locality){ &hardware, true, spots, hardware.gpu_count, gpu }, name,
                   (uint64_t)hardware.gpus[gpu].domain, json);
    }
    if (json) {
        json_close(']');
        json_close('}');
    } else if (hardware.nic_count) {
        print_distances(&hardware, &cpus);
    }
    return SW_OK;
}

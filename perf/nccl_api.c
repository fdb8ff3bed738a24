/* Filling the table, by linking or by dlopen. */
#include "nccl_api.h"

#include "team.h"

#include <dlfcn.h>

#define LINKED(name) nccl##name,
const nccl_api our_nccl = { EACH_NCCL_FUNCTION(LINKED) NULL, true };

/* The other library's calls to its own functions must not reach ours, which have the same names.
 * Sanitizers refuse the flag. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define OWN_SYMBOLS_FIRST 0
#else
#define OWN_SYMBOLS_FIRST RTLD_DEEPBIND
#endif

nccl_api nccl_load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | OWN_SYMBOLS_FIRST);
    nccl_api api = { .path = path };

    if (!library)
        die("cannot load NCCL: %s", dlerror());
#define FIND(name) *(void **)&api.name = dlsym(library, "nccl" #name);
    EACH_NCCL_FUNCTION(FIND)
    if (!api.GetErrorString || !api.GetLastError)
        die("%s is not NCCL 2.13 or later", path);
    if (api.GetVersion == our_nccl.GetVersion)
        die("%s is the library under test; give --nccl the whole path of NVIDIA's", path);
    api.is_switchyard = dlsym(library, "sw_comm_init");
    return api;
}

void die_of_nccl(const nccl_api *api, const char *name, ncclResult_t result)
{
    die("%s%snccl%s: %s: %s", api->path ? api->path : "", api->path ? ": " : "", name,
        api->GetErrorString(result), api->GetLastError(NULL));
}

void die_for_lack(const nccl_api *api, const char *name)
{
    die("%s has no nccl%s; this run needs a later NCCL", api->path, name);
}

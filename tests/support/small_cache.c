/* Makes the library believe in a cache so small that it writes every output past it. */
#include <dlfcn.h>
#include <unistd.h>

/* Sanitizers call it before they are ready. */
__attribute__((visibility("default"), no_sanitize("address", "thread", "undefined"))) long
sysconf(int name)
{
    long (*real)(int) = (long (*)(int))dlsym(RTLD_NEXT, "sysconf");

    return name == _SC_LEVEL3_CACHE_SIZE ? 4 : real(name);
}

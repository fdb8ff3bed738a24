/* A regular file is replaced by renaming a finished one over it. A pipe or device is written. */
#include "output_file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    char target[PATH_MAX], draft[PATH_MAX + 32];
} file_names;

static bool is_special(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

static FILE *open_draft(const char *path, file_names *names)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;

    if (exists && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return NULL;
    }
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        return NULL;
    if (!realpath(path, names->target)) /* a link stays a link */
        snprintf(names->target, sizeof names->target, "%s", path);
    snprintf(names->draft, sizeof names->draft, "%s.%d.tmp", names->target, (int)getpid());

    FILE *file = fopen(names->draft, "wx");
    if (file && exists)
        fchmod(fileno(file), status.st_mode & ACCESSPERMS);
    return file;
}

static bool write_and_close(FILE *file, const char *bytes, size_t size)
{
    bool written = fwrite(bytes, 1, size, file) == size;

    return fclose(file) == 0 && written;
}

bool output_file_probe(const char *path)
{
    file_names names;

    if (is_special(path))
        return access(path, W_OK) == 0;

    FILE *file = open_draft(path, &names);
    if (!file)
        return false;
    fclose(file);
    return unlink(names.draft) == 0;
}

bool output_file_write(const char *path, const char *bytes, size_t size)
{
    file_names names;
    bool special = is_special(path);
    FILE *file = special ? fopen(path, "w") : open_draft(path, &names);

    if (!file)
        return false;
    if (special)
        return write_and_close(file, bytes, size);
    if (write_and_close(file, bytes, size) && rename(names.draft, names.target) == 0)
        return true;

    int cause = errno;
    unlink(names.draft);
    errno = cause;
    return false;
}

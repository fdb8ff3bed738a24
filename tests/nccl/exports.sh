#!/bin/bash
# libnccl exports NCCL's names, their pnccl twins and nothing else; libswitchyard exports none.
# Usage: exports.sh LIBNCCL LIBSWITCHYARD
set -euo pipefail
list=$(dirname "$0")/symbols.txt

exported() {
    nm -D --defined-only "$1" | awk '{ print $3 }' | sort
}

diff <(exported "$1") <(sed 'p; /Internal$/d; s/^/p/' "$list" | sort)
[[ $(readelf -d "$1") == *"soname: [libnccl.so.2]"* ]]
native=$(exported "$2")
[[ $native == *sw_all_reduce* && $native != *nccl* ]]

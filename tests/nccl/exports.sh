#!/bin/bash
# libnccl exports NCCL's names, their pnccl twins and nothing else; libswitchyard exports none. The
# docs give the state of each.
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
states=$(sed -n '/^## The state of each/,/^## Windows/p' "$(dirname "$0")/../../docs/nccl.md")
while read -r name; do
    [[ $states == *"\`${name#nccl}\`"* ]] || { echo "docs/nccl.md lacks $name" && exit 1; }
done <"$list"

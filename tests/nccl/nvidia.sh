#!/bin/bash
# A program built against NVIDIA's nccl.h and linked with NVIDIA's -lnccl runs on our library when
# LD_LIBRARY_PATH points at it. It uses whichever libcuda.so.1 the loader finds.
# Usage: nvidia.sh PROGRAM OUR_FOLDER
set -euo pipefail
program=$1 ours=$2

# Nothing but the variable leads it to us.
needs=$(readelf -d "$program")
if [[ $needs != *"[libnccl.so.2]"* || $needs == *switchyard* || $needs == *PATH* ]]; then
    echo "FAILED: $program is not linked as a user's would be: $needs"
    exit 1
fi
status=0
output=$(LD_LIBRARY_PATH=$ours${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$program") || status=$?
echo "$output"
((status == 0)) || exit "$status"
# The inputs are 1.5 10 and 2.5 20.
[[ $output == "23203; 4 30 1.5 2.5; 4 30 10 20" ]]

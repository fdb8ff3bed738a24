#!/bin/bash
# usage: example.sh LAUNCHER PROGRAM FATBIN
#
# examples/device_halo.c must print the binomial coefficients of 10, over NVLink and over TCP.
set -euo pipefail

for transports in shm,nvlink tcp; do
    SW_TRANSPORTS=$transports "$1" 3 "$2" "$3" | sort | diff - <(
        printf 'rank %s\n' '0 has 1 10 45 120' '1 has 210 252 210 120' '2 has 45 10 1 0'
    )
done

#!/bin/bash
# growth.sh COSTS: fails if a job of ten times the size takes over fifteen times the instructions.
set -euo pipefail

instructions() {
    OMP_NUM_THREADS=1 valgrind --tool=callgrind --callgrind-out-file=/dev/null \
        --toggle-collect='measured*' "$@" 2>&1 | sed -n 's/.*Collected : //p'
}

status=0
for job in optimiser buffers slots objects; do
    small=$(instructions "$1" $job 500)
    large=$(instructions "$1" $job 5000)
    echo "$job: $small instructions, and $large at ten times the size"
    ((small > 0 && large < 15 * small)) || status=1
done
exit $status

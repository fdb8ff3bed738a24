. ./lib.sh
A="all_reduce -b 8 -e 32M -f 4 --vs bare --rounds 5"; r bare ompi4
A="all_reduce -b 8 -e 32M -f 4 --vs bare_tcp --rounds 5"; r baretcp ompi4 $T
A="all_reduce -b 8 -e 32M -f 4 --vs mpi --rounds 5"; r tcp ompi4 $T
A="all_reduce -b 256K -e 16M -f 2 --vs mpi --rounds 7"
r one ompi4 $T SW_ALGO=oneshot;  r two ompi4 $T SW_ALGO=twoshot; r tree ompi4 $T SW_ALGO=tree; r one1M ompi4 $T SW_ALGO=oneshot SW_SLOT_SIZE=1M; r two1M ompi4 $T SW_ALGO=twoshot SW_SLOT_SIZE=1M
A="all_reduce -b 4K -e 32M -f 2 --vs malloc --memory library --rounds 7"; r alloc2 ompi4
/work/wt/speed/scripts/launch 4 /work/wt/speed/build/bin/sw-perf $A | awk '!/^#/{print $1,$6,$15,$17}'

/* sw-perf calibrate: measures the links, and prints the settings that tell the cost model of them.
 */
#ifndef SW_PERF_CALIBRATE_H
#define SW_PERF_CALIBRATE_H

/* Collective over two ranks or more. Returns the exit status. */
int calibrate_run(void);

#endif

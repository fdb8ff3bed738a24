/* The table on standard output: the columns of nccl-tests, then the baseline's. */
#ifndef SW_PERF_TABLE_H
#define SW_PERF_TABLE_H

#include "results.h"

void table_print_header(const job *j);
void table_print_row(const options *opts, const row *r);
void table_print_footer(const options *opts, const results *all);

#endif

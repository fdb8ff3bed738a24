/* Plans as text, for people. */
#ifndef SW_PLAN_PRINT_H
#define SW_PLAN_PRINT_H

#include "plan/plan.h"

#include <stdio.h>

/* A heading, then each lane with one step a line. */
void sw_plan_print(const sw_plan *plan, FILE *out);

#endif

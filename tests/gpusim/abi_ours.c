/* The facts, as our own declarations give them. */
#include "abi_facts.h"

const fact our_facts[] = { FACTS };

#include "site.h"

// What item i is set to.
#define VALUE(i) (GAIN * (i) + BIAS)

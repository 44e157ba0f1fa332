#pragma once

#include "dialects/Step/Step.h"

#include "dialects/Plan/PlanDialect.h.inc"
#include "dialects/Plan/PlanEnums.h.inc"

#define GET_OP_CLASSES
#include "dialects/Plan/PlanOps.h.inc"

// Everything but the benchmark harness, which is in <flopwatch/bench.h>.
#pragma once

#include "flopwatch/compare.h"
#include "flopwatch/counted_graph.h"
#include "flopwatch/module_scope.h"
#include "flopwatch/options.h"
#include "flopwatch/profiler.h"
#include "flopwatch/report.h"
#include "flopwatch/work.h"

#pragma once

#include "hbmfit/report/diff_report.h"
#include "hbmfit/report/redactor.h"
#include "hbmfit/report/report.h"

namespace hbmfit {

// Without user names, host names and home folders: those that are `known`, and those that the
// report's own text gives away. Every format of the result can be posted in public.
Report redacted(Report report, Identity known = {});
DiffReport redacted(DiffReport report, Identity known = {});

}  // namespace hbmfit

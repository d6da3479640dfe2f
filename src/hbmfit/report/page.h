#pragma once

#include <string>

#include "hbmfit/report/diff_report.h"
#include "hbmfit/report/mesh_report.h"
#include "hbmfit/report/report.h"

// Each gives one whole HTML document, which loads nothing. A notebook can show it as the `srcdoc`
// of an iframe.
namespace hbmfit {

// Memory over time and the heap are drawn if the report was made with `whole_run`, whether or not
// it has been through JSON since. The table starts with the view's number of rows, grouped by its
// first key.
std::string report_html(const Report& report, const View& view = {});

std::string diff_html(const DiffReport& report);
std::string mesh_html(const MeshReport& report);

}  // namespace hbmfit

// hbmfit._core: the C++ API as it is. What makes it pleasant in Python is in python/hbmfit/.
#include <array>
#include <map>
#include <utility>

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "hbmfit/api/devices.h"
#include "hbmfit/api/diff.h"
#include "hbmfit/api/estimate.h"
#include "hbmfit/api/explain.h"
#include "hbmfit/api/fit.h"
#include "hbmfit/api/mesh.h"
#include "hbmfit/api/shape.h"
#include "hbmfit/api/version.h"
#include "hbmfit/base/argument.h"
#include "hbmfit/base/secrets.h"
#include "hbmfit/host/python.h"
#include "hbmfit/job/explanation.h"
#include "hbmfit/job/job.h"
#include "hbmfit/job/job_options.h"
#include "hbmfit/job/program_job.h"
#include "hbmfit/job/program_run.h"
#include "hbmfit/job/script_advice.h"
#include "hbmfit/job/verify.h"
#include "hbmfit/read/lowered.h"
#include "hbmfit/report/page.h"
#include "hbmfit/report/redact.h"
#include "hbmfit/report/verdict.h"

namespace hbmfit::python {
namespace {

namespace nb = nanobind;

using Text = std::optional<std::string>;
using Flags = std::vector<std::string>;
using Top = std::optional<std::size_t>;
using Words = std::map<std::string, std::vector<std::string>>;  // by option: "--mesh"

// Paths, logs and all that quotes them cross as bytes, since they need not be UTF-8.
std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::vector<std::string> strings_of(const std::vector<nb::bytes>& list) {
  std::vector<std::string> strings;
  strings.reserve(list.size());
  for (const nb::bytes& bytes : list) strings.push_back(string_of(bytes));
  return strings;
}

// `call` must touch no Python object.
template <typename Call>
auto unlocked(Call&& call) {
  const nb::gil_scoped_release released;
  return std::forward<Call>(call)();
}

template <typename Render>
nb::bytes rendered(Render render) {
  const std::string text = unlocked(render);
  return nb::bytes(text.data(), text.size());
}

View view_of(Top top, const Text& by) {
  return {top, by ? read_argument("--by", *by, parse_keys) : std::vector<Key>()};
}

JobOptions job_options_of(const Words& words) {
  JobOptions options{.whole_run = true};
  for (const JobOption& option : job_options()) {
    const auto given = words.find(std::string(option.name));
    if (given == words.end()) continue;
    for (const std::string& value : given->second) give(options, option, value);
  }
  return options;
}

// `stablehlo` gets the text, if --verify needs it.
Program program_of(std::string text, const std::string& name, const JobOptions& options,
                   std::string& stablehlo) {
  try {
    Input input = identify(open_memory(std::move(text)));
    if (options.verify) stablehlo = copy_of_stablehlo(input);
    return std::move(read_lowered(input).back());
  } catch (const Error& error) {
    throw Error(name + ": " + error.what());
  }
}

// For hbmfit.jax.fit, which goes on to search for a rewrite itself.
Report without_advice(std::string text, const std::string& name, const JobOptions& options,
                      bool search) {
  std::string stablehlo;
  Program program = program_of(std::move(text), name, options, stablehlo);
  program.stablehlo = {};
  if (search) return plan_program(std::move(program), name, options, stablehlo);
  ProgramJob job = job_of(std::move(program), name, options);
  job.stablehlo = stablehlo;
  const Target target = target_of(options, job.framework);
  ProgramChanges changes = given_changes(job, target);
  changes.grad_accum = 1;
  Report report = report_on(job, target, changes, Check::none);
  if (options.verify) verify(job, target, changes, report);
  return report;
}

// `answer` is a dict, as `compiled_sizes` in jax/_verify.py gives it.
CompiledSizes compiled_sizes_of(const nb::handle& answer) {
  const auto size = [&](const char* key) { return Bytes{nb::cast<std::int64_t>(answer[key])}; };
  return {.arguments = size("argument_bytes"),
          .outputs = size("output_bytes"),
          .aliased = size("alias_bytes"),
          .temporaries = size("temp_bytes"),
          .total = size("total_bytes"),
          .compiler = nb::cast<std::string>(answer["compiler"]),
          .refusal = nb::cast<std::string>(answer["refusal"])};
}

// For use without the GIL, while `compiler` lives. Empty if that is None.
std::function<CompiledSizes(const std::string&)> compiler_of(const nb::handle& compiler) {
  if (compiler.is_none()) return {};
  return [compiler](const std::string& program) {
    const nb::gil_scoped_acquire acquired;
    return compiled_sizes_of(compiler(program));
  };
}

void translate_errors(nb::module_& module) {
  PyObject* const type = PyErr_NewExceptionWithDoc(
      "hbmfit.Error", "Bad usage or bad input. The message names the place and the cause.",
      PyExc_ValueError, nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_Format(static_cast<PyObject*>(error_type), "%s", masked(error.what()).c_str());
        }
      },
      type);
}

void bind_reports(nb::module_& module) {
  nb::class_<Explanation>(module, "Report")
      .def("text",
           [](const Explanation& answer, bool colour, std::size_t width, Top top, const Text& by) {
             return rendered(
                 [&] { return report_text(answer.report, {colour, width}, view_of(top, by)); });
           })
      .def("markdown",
           [](const Explanation& answer, Top top, const Text& by) {
             return rendered([&] { return report_markdown(answer.report, view_of(top, by)); });
           })
      .def("json",
           [](const Explanation& answer) {
             return rendered([&] {
               return answer.saved_json ? *answer.saved_json : report_json(answer.report);
             });
           })
      .def("html",
           [](const Explanation& answer) {
             return rendered([&] { return report_html(answer.report); });
           })
      .def("redacted", [](const Explanation& answer) {
        return unlocked([&] { return Explanation{redacted(answer.report, local_identity())}; });
      });

  nb::class_<DiffReport>(module, "DiffReport")
      .def("text",
           [](const DiffReport& report, bool colour, std::size_t width) {
             return rendered([&] { return diff_text(report, {colour, width}); });
           })
      .def("markdown",
           [](const DiffReport& report) { return rendered([&] { return diff_markdown(report); }); })
      .def("json",
           [](const DiffReport& report) { return rendered([&] { return diff_json(report); }); })
      .def("html",
           [](const DiffReport& report) { return rendered([&] { return diff_html(report); }); });

  nb::class_<MeshReport>(module, "MeshReport")
      .def("text",
           [](const MeshReport& report, bool colour, std::size_t width) {
             return rendered([&] { return mesh_text(report, {colour, width}); });
           })
      .def("json",
           [](const MeshReport& report) { return rendered([&] { return mesh_json(report); }); })
      .def("html",
           [](const MeshReport& report) { return rendered([&] { return mesh_html(report); }); });

  nb::class_<ShapeReport>(module, "ShapeReport")
      .def("text",
           [](const ShapeReport& report, bool colour, std::size_t width) {
             return rendered([&] { return shape_text(report, {colour, width}); });
           })
      .def("json",
           [](const ShapeReport& report) { return rendered([&] { return shape_json(report); }); });

  nb::class_<DevicesReport>(module, "DevicesReport")
      .def("text",
           [](const DevicesReport& report, bool colour, std::size_t width) {
             return rendered([&] { return devices_text(report, {colour, width}); });
           })
      .def("json", [](const DevicesReport& report) {
        return rendered([&] { return devices_json(report); });
      });
}

ExplainOptions explain_options_of(const Words& words, std::vector<std::string> model = {}) {
  const JobOptions job = job_options_of(words);
  return {.framework = job.framework,
          .hardware = job.hardware,
          .memory = job.memory,
          .module = job.module,
          .whole_run = true,
          .model = std::move(model),
          .job = job};
}

void bind_jobs(nb::module_& module) {
  module.def("job_options", [] {
    constexpr auto kinds = std::to_array({"text", "list", "flag"});
    std::map<std::string, std::string> kind_of;
    for (const JobOption& option : job_options())
      kind_of[std::string(option.name)] = kinds.at(option.member.index());
    return kind_of;
  });
  module.def("weigh_job", [](const std::vector<nb::bytes>& job, const Words& words, bool search) {
    return unlocked([&, arguments = strings_of(job)] {
      return Explanation{(search ? plan : estimate)(arguments, job_options_of(words))};
    });
  });
  module.def("weigh_program", [](std::string text, const std::string& name, const Words& words,
                                 bool search, const Text& unread) {
    return unlocked([&] {
      const JobOptions options = job_options_of(words);
      std::string stablehlo;
      Program program = program_of(std::move(text), name, options, stablehlo);
      Report report =
          (search ? plan_program : estimate_program)(std::move(program), name, options, stablehlo);
      if (unread) report.omissions.push_back({Omission::Kind::unread_input, *unread});
      return Explanation{settled(std::move(report))};
    });
  });
  module.def(
      "weigh_without_advice",
      [](std::string text, const std::string& name, const Words& words, bool search,
         const nb::handle& answer) {
        const auto sizes =
            answer.is_none() ? std::nullopt : std::optional(compiled_sizes_of(answer));
        return unlocked([&] {
          Report report = without_advice(std::move(text), name, job_options_of(words), search);
          if (sizes) apply_compiled(*sizes, report);
          return Explanation{settled(std::move(report))};
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "fit", [](const nb::bytes& path, const Words& words, bool leanest, const Flags& iree_flags) {
        return unlocked([&, file = string_of(path)] {
          Fit made = fit(
              file, {.job = job_options_of(words), .leanest = leanest, .iree_flags = iree_flags});
          return std::pair(std::move(made.program), Explanation{std::move(made.report)});
        });
      });
  module.def(
      "fit_text",
      [](const nb::bytes& text, const std::string& name, const Words& words, bool leanest,
         bool keep_shardings, const nb::handle& compiler, const Flags& iree_flags) {
        return unlocked([&, program = string_of(text), call = compiler_of(compiler)]() mutable {
          Fit made = fit_text(std::move(program), name,
                              {.job = job_options_of(words),
                               .leanest = leanest,
                               .keep_shardings = keep_shardings,
                               .compiler = call,
                               .iree_flags = iree_flags});
          return std::pair(std::move(made.program), Explanation{std::move(made.report)});
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg() = Flags());
  module.def("hint_of_fitting",
             [](const Explanation& own) { return hint_of_fitting(own.report, Watcher::hook); });
  module.def("set_own_python", [](const nb::bytes& path) { set_own_python(string_of(path)); });
  module.def(
      "answer_of_xla", [](const std::string& text, const Words& words, const std::string& options) {
        return rendered([&] {
          return answer_of_xla(text, target_of(job_options_of(words), Framework::jax), options);
        });
      });
}

void bind_calls(nb::module_& module) {
  module.def("version", [] { return std::string(version()); });
  module.def("explain", [](const std::vector<nb::bytes>& paths, const std::vector<nb::bytes>& model,
                           const Words& words) {
    return unlocked(
        [files = strings_of(paths), options = explain_options_of(words, strings_of(model))] {
          return explanation_of(files, options);
        });
  });
  module.def("open_report", [](const nb::bytes& json) {
    return unlocked([text = string_of(json)]() mutable {
      SavedReport saved = read_saved_report(std::move(text));
      return Explanation{std::move(saved.report), std::move(saved.json)};
    });
  });
  module.def("explain_text", [](const nb::bytes& log, const Words& words) {
    return unlocked([&, text = string_of(log)]() mutable {
      return Explanation{explain_text(std::move(text), explain_options_of(words))};
    });
  });
  module.def("diff", [](const nb::bytes& before, const nb::bytes& after, const Text& name,
                        const Text& budget) {
    return unlocked([&, first = string_of(before), second = string_of(after)] {
      return diff(first, second, {.module = name, .budget = budget});
    });
  });
  module.def("shape", [](const std::string& shape, const Text& dtype, const Text& hardware,
                         const Text& slices, const Text& mesh, const Text& spec) {
    return unlocked([&] { return size_shape({shape, dtype, hardware, slices, mesh, spec}); });
  });
  module.def("mesh", [](const std::string& hardware, const std::string& mesh, const Text& topology,
                        const Text& dcn, const Text& slices) {
    return unlocked([&] { return place_mesh({hardware, mesh, topology, dcn, slices}); });
  });
  module.def("devices", [] { return unlocked([] { return devices(); }); });
  module.def("devices_in_file", [](const nb::bytes& path) {
    return unlocked([file = string_of(path)] { return devices({.paste = file}); });
  });
  module.def("devices_in_text", [](const nb::bytes& paste) {
    return unlocked([text = string_of(paste)] { return devices_in_text(text); });
  });
}

}  // namespace
}  // namespace hbmfit::python

NB_MODULE(_core, module) {
  hbmfit::python::translate_errors(module);
  hbmfit::python::bind_reports(module);
  hbmfit::python::bind_jobs(module);
  hbmfit::python::bind_calls(module);
}

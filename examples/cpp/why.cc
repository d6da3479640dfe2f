// Prints why the job of a log ran out of memory: why train.log
#include <exception>
#include <iostream>

#include <hbmfit/api/explain.h>

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: why LOG...\n";
    return 2;
  }
  const hbmfit::Report report = hbmfit::explain({argv + 1, argv + argc});
  std::cout << report.diagnosis.headline << '\n';
  for (const hbmfit::Finding& finding : report.diagnosis.findings)
    std::cout << finding.cause << ": " << finding.summary << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}

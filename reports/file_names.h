#pragma once

namespace flopwatch::detail {

inline constexpr const char* kStepsFile = "steps.jsonl";
inline constexpr const char* kReportFile = "report.json";
inline constexpr const char* kTraceFile = "trace.json";
// These derive from the first two.
inline constexpr const char* kStepsCsvFile = "steps.csv";
inline constexpr const char* kModulesCsvFile = "modules.csv";
inline constexpr const char* kProductsCsvFile = "products.csv";
inline constexpr const char* kFindingsCsvFile = "findings.csv";
inline constexpr const char* kHtmlFile = "report.html";

}  // namespace flopwatch::detail

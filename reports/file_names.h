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
// The Python package's exporters write these. A file of TensorBoard's events has the extension.
inline constexpr const char* kMetricsFile = "metrics.prom";
inline constexpr const char* kEventsExtension = ".flopwatch-events";

}  // namespace flopwatch::detail

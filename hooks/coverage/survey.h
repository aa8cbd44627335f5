#pragma once

namespace flopwatch::detail {

/// For the rest of the step, a library's composite op on this thread is reported as uncounted if
/// nothing is counted inside it.
///
/// It reaches no kernel of ours. Seeing it takes a callback on every op, which costs too much to
/// stay on for a whole run.
void survey_composite_ops();

}  // namespace flopwatch::detail

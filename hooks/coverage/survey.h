// Looks at every op of a step, for work that reaches no kernel of ours: a library's composite op,
// the fused nodes of a script, and what is written out in plain ops (written_out.h).
//
// That takes a callback on every op, which costs too much to stay on for a whole run. What a survey
// flags therefore stays flagged until the next. It counts nothing, so no count depends on it.
#pragma once

namespace flopwatch::detail {

/// Surveys this thread for the rest of the step, by the names of the ops alone. If an earlier
/// survey has met a sum or a softmax whose tensors none has seen, this one looks at tensors too.
void survey();
/// The same for a first step or a replay, where it always looks at tensors.
void survey_afresh();
/// Before the step closes, on the thread that has opened it.
void finish_survey();
/// Whether the open step has a survey.
bool is_surveying();

}  // namespace flopwatch::detail

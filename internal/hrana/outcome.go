package hrana

import "github.com/go-json-experiment/json/jsontext"

// An Outcome is how one step ended, in a batch or in a cursor. The zero value is that of a skipped step.
type Outcome struct {
	Error *Error
	// Result is a statement's result in a batch.
	Result jsontext.Value
	// Entries are those of a cursor, less the step_error.
	Entries []Entry
}

// Skipped reports whether the step's condition kept it from running.
func (o *Outcome) Skipped() bool { return o.Error == nil && o.Result == nil && o.Entries == nil }

// Succeeded reports whether the step ran with no error.
func (o *Outcome) Succeeded() bool { return o.Error == nil && !o.Skipped() }

// ChangedNoRow reports whether the step has succeeded, and counts no affected row.
func (o *Outcome) ChangedNoRow() bool {
	counts := o.Result
	if len(o.Entries) > 0 {
		counts = o.Entries[len(o.Entries)-1].Rest
	}
	var end struct {
		Count *uint64 `json:"affected_row_count"`
	}
	return o.Succeeded() && DecodeReply(counts, &end) == nil && end.Count != nil && *end.Count == 0
}

// Outcomes are how a batch ended, whichever request ran it.
type Outcomes struct {
	Steps []Outcome
	// Error is that of the whole batch. Only a cursor has steps beside it.
	Error *Error
	// Rest holds the other members of a batch's result, and Trailer the entries of a cursor that belong to no step.
	Rest    jsontext.Value
	Trailer []Entry
}

type batchResult struct {
	StepResults []*jsontext.Value `json:"step_results"`
	StepErrors  []*Error          `json:"step_errors"`
	Rest        jsontext.Value    `json:",embed"`
}

// OutcomesOf reads the result of an execute or a batch.
func OutcomesOf(request *Request, result Result) (*Outcomes, error) {
	switch {
	case request.Type == Execute && result.Error != nil:
		return &Outcomes{Steps: []Outcome{{Error: result.Error}}}, nil
	case result.Error != nil:
		return &Outcomes{Error: result.Error}, nil
	case request.Type == Execute:
		var response Response[jsontext.Value]
		if DecodeReply(result.Response, &response) != nil || response.Result == nil {
			return nil, ErrMalformed
		}
		return &Outcomes{Steps: []Outcome{{Result: response.Result}}}, nil
	}
	var response Response[batchResult]
	err := DecodeReply(result.Response, &response)
	batch := &response.Result
	count := len(request.Batch.Steps)
	if err != nil || len(batch.StepResults) != count || len(batch.StepErrors) != count {
		return nil, ErrMalformed
	}
	outcomes := &Outcomes{Steps: make([]Outcome, count), Rest: batch.Rest}
	for i := range outcomes.Steps {
		outcomes.Steps[i].Error = batch.StepErrors[i]
		if batch.StepResults[i] != nil {
			outcomes.Steps[i].Result = *batch.StepResults[i]
		}
	}
	return outcomes, nil
}

// Result words the outcomes as the answer to an execute, a sequence or a batch.
func (o *Outcomes) Result(t Type) Result {
	if o.Error != nil {
		return Failure(o.Error)
	}
	if t == RunBatch {
		batch := batchResult{Rest: o.Rest}
		for i := range o.Steps {
			var result *jsontext.Value
			if o.Steps[i].Result != nil {
				result = &o.Steps[i].Result
			}
			batch.StepResults = append(batch.StepResults, result)
			batch.StepErrors = append(batch.StepErrors, o.Steps[i].Error)
		}
		return Success(struct {
			Type   Type        `json:"type"`
			Result batchResult `json:"result"`
		}{t, batch})
	}
	for _, step := range o.Steps {
		if step.Error != nil {
			return Failure(step.Error)
		}
	}
	if t == Sequence {
		return Plain(t)
	}
	return Success(Response[jsontext.Value]{t, o.withReplicationIndex(o.Steps[0].Result)})
}

// withReplicationIndex is for a statement that ran as a step of a batch. sqld gives the index with the
// batch's result then, and with the statement's own for an execute.
func (o *Outcomes) withReplicationIndex(stmtResult jsontext.Value) jsontext.Value {
	var batch, stmt struct {
		Index *string        `json:"replication_index"`
		Rest  jsontext.Value `json:",embed"`
	}
	if o.Rest == nil || DecodeReply(o.Rest, &batch) != nil || batch.Index == nil || DecodeReply(stmtResult, &stmt) != nil {
		return stmtResult
	}
	stmt.Index = batch.Index
	return Encode(&stmt)
}

// An EntryType is the type of a cursor's entry.
type EntryType string

// The entries that the specification has. sqld ends a cursor with one more, for its replication index.
const (
	EntryStepBegin EntryType = "step_begin"
	EntryRow       EntryType = "row"
	EntryStepEnd   EntryType = "step_end"
	EntryStepError EntryType = "step_error"
	EntryError     EntryType = "error"
)

// An Entry is one item of a cursor.
type Entry struct {
	Type  EntryType      `json:"type"`
	Step  *uint32        `json:"step,omitzero"`
	Error *Error         `json:"error,omitzero"`
	Rest  jsontext.Value `json:",embed"`
}

// A Fetched is the response to a fetch_cursor.
type Fetched struct {
	Type    Type    `json:"type"`
	Entries []Entry `json:"entries"`
	Done    bool    `json:"done"`
}

// OutcomesOfCursor sorts all entries of a cursor into its steps.
func OutcomesOfCursor(batch *Batch, entries []Entry) (*Outcomes, error) {
	outcomes := &Outcomes{Steps: make([]Outcome, len(batch.Steps))}
	var running *Outcome
	for _, entry := range entries {
		namesStep := entry.Type == EntryStepBegin || entry.Type == EntryStepError
		if namesStep && (entry.Step == nil || int64(*entry.Step) >= int64(len(batch.Steps))) {
			return nil, ErrMalformed
		}
		if namesStep {
			running = &outcomes.Steps[*entry.Step]
		}
		switch {
		case (entry.Type == EntryError || entry.Type == EntryStepError) && entry.Error == nil:
			return nil, ErrMalformed
		case entry.Type == EntryError:
			outcomes.Error = entry.Error
		case entry.Type == EntryStepError:
			running.Error = entry.Error
			running = nil
		case running == nil:
			outcomes.Trailer = append(outcomes.Trailer, entry)
		default:
			running.Entries = append(running.Entries, entry)
			if entry.Type == EntryStepEnd {
				running = nil
			}
		}
	}
	if running != nil && outcomes.Error == nil {
		return nil, ErrMalformed // The cursor was cut short, so the step's end is unknown.
	}
	return outcomes, nil
}

// Entries words the outcomes as a cursor, in which each step has its place in Steps as its number.
func (o *Outcomes) Entries() []Entry {
	entries := []Entry{}
	for i, step := range o.Steps {
		number := uint32(i)
		for _, entry := range step.Entries {
			if entry.Type == EntryStepBegin {
				entry.Step = &number
			}
			entries = append(entries, entry)
		}
		if step.Error != nil {
			entries = append(entries, Entry{Type: EntryStepError, Step: &number, Error: step.Error})
		}
	}
	if o.Error != nil {
		return append(entries, Entry{Type: EntryError, Error: o.Error})
	}
	return append(entries, o.Trailer...)
}

package hrana

import (
	"bytes"
	"encoding/json"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
)

var clientSeeds = []string{
	`{"baton":null,"requests":[{"type":"execute","stmt":{"sql":"SELECT ?","args":[{"type":"null"}],"SQL":"x"}},{"type":"close"}]}`,
	`{"baton":"b","requests":[{"type":"store_sql","sql_id":1,"sql":"a\u0000"},{"type":"sequence","sql_id":1,"stmt":{"sql":"x"}}]}`,
	`{"requests":[{"type":"batch","batch":{"steps":[{"stmt":{"sql":"a"}},{"stmt":{"sql_id":2},"condition":{"type":"and","conds":[{"type":"not","cond":{"type":"ok","step":0}},{"type":"is_autocommit"}]}}]}}]}`,
	`{"batch":{"steps":[{"stmt":{"s\u0071l":"a"}},{"condition":{"type":"or","conds":[]},"stmt":{"sql":"b","want_rows":false}}]}}`,
	`{"type":"hello","jwt":"secret"}`,
	`{"type":"request","request_id":-1,"request":{"type":"open_cursor","stream_id":1,"cursor_id":2,"batch":{"steps":[]}}}`,
	`{"type":"request","request_id":1,"request":{"type":"fetch_cursor","stream_id":1,"cursor_id":2,"max_count":3}}`,
	`{"requests":[null,{}]}`,
}

// FuzzDecode checks that what is sent on holds no SQL but that which the caller was shown, and decodes to the same.
func FuzzDecode(f *testing.F) {
	for _, seed := range clientSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		checkDecoder(t, data, DecodePipeline, func(p *Pipeline) []Request { return p.Requests })
		checkDecoder(t, data, DecodeCursor, func(c *Cursor) []Request { return []Request{{Type: OpenCursor, Batch: c.Batch}} })
		checkDecoder(t, data, DecodeClientMessage, func(m *ClientMessage) []Request {
			if m.Request == nil {
				return nil
			}
			return []Request{*m.Request}
		})
	})
}

func checkDecoder[M any](t *testing.T, data []byte, decode func([]byte) (*M, error), requests func(*M) []Request) {
	message, err := decode(data)
	if err != nil {
		if _, isViolation := err.(Violation); !isViolation || strings.Contains(err.Error(), "secret") { //nolint:errorlint // It must not be wrapped.
			t.Fatalf("the error is %#v", err)
		}
		return
	}
	var shown []string
	for _, r := range requests(message) {
		for text := range r.Texts {
			if text.SQL != nil {
				shown = append(shown, *text.SQL)
			}
		}
		if r.Type == StoreSQL {
			shown = append(shown, *r.SQL)
		}
		for i := 0; r.Batch != nil && i < len(r.Batch.Steps); i++ {
			r.Batch.Steps[i].Condition.Holds(make([]Outcome, i))
		}
	}
	encoded := Encode(message)
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var tree any
	err = decoder.Decode(&tree)
	if sent := sqlIn(tree); err != nil || !reflect.DeepEqual(sent, shown) {
		t.Fatalf("%s has %q, and the caller saw %q: %v", encoded, sent, shown, err)
	}
	again, err := decode(encoded)
	if err != nil || !bytes.Equal(Encode(again), encoded) {
		t.Fatalf("%s does not decode to itself: %v", encoded, err)
	}
}

// sqlIn finds each text that a server could reach in a message.
func sqlIn(tree any) (texts []string) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			texts = append(texts, sqlIn(item)...)
		}
	case map[string]any:
		if text, has := tree["sql"].(string); has {
			texts = append(texts, text)
		}
		for _, name := range []string{"requests", "request", "batch", "steps", "stmt"} {
			texts = append(texts, sqlIn(tree[name])...)
		}
	}
	return texts
}

// FuzzReply checks that no reply of a server's causes a panic, or keeps its base_url.
func FuzzReply(f *testing.F) {
	f.Add([]byte(`{"baton":"b","base_url":"u","results":[{"type":"ok","response":{"type":"batch","result":{"step_results":[{"rows":[[{"type":"blob","base64":"AA"}]]}],"step_errors":[null]}}}]}`))
	f.Add([]byte(`{"results":[{"type":"error","error":{"message":"m","more":1}}],"base_url":"u"}`))
	f.Add([]byte(`[{"type":"step_begin","step":0,"cols":[]},{"type":"row","row":[]},{"type":"step_error","step":0,"error":{"message":"m"}}]`))
	request := &Request{Type: RunBatch, Batch: &Batch{Steps: make([]Step, 1)}}
	f.Fuzz(func(t *testing.T, data []byte) {
		var reply PipelineReply
		_ = DecodeReply(data, &reply)
		for _, result := range reply.Results {
			outcomes, err := OutcomesOf(request, result)
			if err == nil && outcomes.Error == nil {
				Encode(outcomes.Result(RunBatch))
				_, _ = Rows(outcomes.Steps[0].Result)
			}
		}
		var entries []Entry
		if DecodeReply(data, &entries) == nil {
			outcomes, err := OutcomesOfCursor(request.Batch, entries)
			if err == nil {
				Encode(outcomes.Entries())
			}
		}
		var before, after Head
		if DecodeStrictly(data, &before) == nil && data[0] == '{' {
			rewritten := rewriteHead(t, bytes.NewReader(data))
			if DecodeStrictly(rewritten, &after) != nil || after.BaseURL != nil || !reflect.DeepEqual(before.Baton, after.Baton) {
				t.Fatalf("it became %s", rewritten)
			}
		}
	})
}

func rewriteHead(t *testing.T, reply io.Reader) []byte {
	start, err := RewriteHead(reply, func(baton *string) *string { return baton })
	rest, _ := io.ReadAll(reply)
	if err != nil {
		t.Fatal(err)
	}
	return append(start, rest...)
}

func TestRewriteHeadLeavesTheRestAsItIs(t *testing.T) {
	for reply, want := range map[string]string{
		`{"baton":"b","base_url":"u","results":[1.0, "\u00e9"]}`: `{"baton":"b","base_url":null,"results":[1.0, "\u00e9"]}`,
		`{"results":[], "base_url":"u", "baton":null}`:           `{"baton":null,"base_url":null,"results":[]}`,
		"{\"baton\":\"b\"}\n{\"type\":\"row\"}\n":                "{\"baton\":\"b\",\"base_url\":null}\n{\"type\":\"row\"}\n",
	} {
		for _, reader := range []io.Reader{strings.NewReader(reply), iotest.OneByteReader(strings.NewReader(reply))} {
			got := string(rewriteHead(t, reader))
			if got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}

func TestACursorThatIsCutShortIsNoSuccess(t *testing.T) {
	_, err := OutcomesOfCursor(&Batch{Steps: make([]Step, 1)}, []Entry{{Type: EntryStepBegin, Step: new(uint32(0))}, {Type: EntryRow}})
	if err == nil {
		t.Error("the step has an outcome")
	}
}

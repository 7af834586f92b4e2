package plugbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failsWith(t *testing.T, err error, code, words string) {
	t.Helper()
	failed, ok := errors.AsType[*Error](err)
	if !ok || failed.Code != code || !strings.Contains(failed.Message, words) {
		t.Errorf("got %#v, want the code %s and the words %q", err, code, words)
	}
}

func identity[T any](_ context.Context, _ *Call, in T) (*Result, T, error) { return nil, in, nil }

// withTool returns a harness for a plugin with one tool, "t".
func withTool[In, Out any](tool Tool, handler ToolHandler[In, Out]) *Harness {
	p := New("test", nil)
	tool.Name = "t"
	AddTool(p, &tool, handler)
	return &Harness{Plugin: p}
}

func doing(work func(context.Context, *Call) (any, error)) *Harness {
	return withTool(Tool{}, func(ctx context.Context, call *Call, _ any) (*Result, any, error) {
		out, err := work(ctx, call)
		return nil, out, err
	})
}

func (h *Harness) try(t *testing.T, arguments string) (*Reply, error) {
	return h.CallTool(t.Context(), "t", json.RawMessage(arguments))
}

func TestIntegersAreExactHoweverTheyAreWritten(t *testing.T) {
	h := withTool(Tool{}, identity[map[string]int64])
	for written, want := range map[string]string{
		"2.0": "2", "1e3": "1000", "-0.0": "0", "1e-999999": "0",
		"9223372036854775807": "9223372036854775807", "9007199254740993.0": "9007199254740993",
	} {
		equal(t, string(must(h.try(t, `{"n":`+written+`}`)).Value), `{"n":`+want+`}`)
	}
	for _, written := range []string{"2.5", "9223372036854775808", "1e999999", `"2"`, strings.Repeat("9", 5000)} {
		_, err := h.try(t, `{"n":`+written+`}`)
		failsWith(t, err, "invalid_argument", "Invalid arguments")
	}
	untyped := withTool(Tool{}, identity[map[string]any])
	equal(t, string(must(untyped.try(t, `{"n":9007199254740993}`)).Value), `{"n":9007199254740993}`)
}

func TestTagsGiveDefaultsAndConstraintsAtAnyDepth(t *testing.T) {
	type item struct {
		ID   int64  `json:"id" default:"9007199254740993" minimum:"1"`
		Tone string `json:"tone" enum:"warm,cool" default:"warm"`
	}
	h := withTool(Tool{}, identity[struct{ Items []item }])
	equal(t, string(must(h.try(t, `{"Items":[{}]}`)).Value), `{"Items":[{"id":9007199254740993,"tone":"warm"}]}`)
	for arguments, named := range map[string]string{
		`{"Items":[{"id":0}]}`: "minimum", `{"Items":[{"tone":"hot"}]}`: "tone", `{}`: "Items", `{"Items":[],"x":1}`: "x",
	} {
		_, err := h.try(t, arguments)
		failsWith(t, err, "invalid_argument", named)
	}
}

func TestTypesThatMarshalAsTextAreStrings(t *testing.T) {
	h := withTool(Tool{}, identity[struct {
		Data []byte
		When time.Time
		Host netip.Addr
		Raw  json.RawMessage
	}])
	arguments := `{"Data":"aGk=","When":"2030-01-31T12:00:00Z","Host":"127.0.0.1","Raw":{"a":1}}`
	equal(t, string(must(h.try(t, arguments)).Value), arguments)
}

func TestNilSlicesAndMapsAreEmptyWhereTheSchemaAllowsNoNull(t *testing.T) {
	type lists struct {
		A []int
		B map[string][]int
		C *int
		D []byte
	}
	typed := withTool(Tool{}, func(context.Context, *Call, any) (*Result, *lists, error) { return nil, nil, nil })
	equal(t, string(must(typed.try(t, `{}`)).Value), `{"A":[],"B":{},"C":null,"D":""}`)

	own := json.RawMessage(`{"properties":{"A":{"$ref":"#/$defs/list"}},"$defs":{"list":{"type":"array"}}}`)
	raw := withTool(Tool{OutputSchema: own}, func(context.Context, *Call, any) (*Result, any, error) { return nil, lists{}, nil })
	equal(t, string(must(raw.try(t, `{}`)).Value), `{"A":[],"B":null,"C":null,"D":null}`)
}

func TestAnOwnSchemaIsPublishedExactlyAndEnforced(t *testing.T) {
	own := `{"type":"object","properties":{"n":{"maximum":9007199254740993,"default":1},"next":{"$ref":"#","default":{}}}}`
	h := withTool(Tool{InputSchema: json.RawMessage(own)}, identity[map[string]any])
	equal(t, must(h.Plugin.describe()).Tools[0].InputSchemaJson, own)
	equal(t, string(must(h.try(t, `{}`)).Value), `{"n":1,"next":{}}`)
	_, err := h.try(t, `{"n":1e17}`)
	failsWith(t, err, "invalid_argument", "maximum")
}

func TestOnlyAPanicIsInternal(t *testing.T) {
	for _, each := range []struct {
		work        func() (any, error)
		code, words string
	}{
		{func() (any, error) { return nil, errors.New("no \xff luck") }, "tool_error", "no \uFFFD luck"},
		{func() (any, error) { return nil, context.DeadlineExceeded }, "tool_error", "deadline"},
		{func() (any, error) { return nil, fmt.Errorf("saving: %w", &Error{Code: "full", Message: "no room"}) }, "full", "saving: no room"},
		{func() (any, error) { panic("oops") }, "internal", "oops"},
		{func() (any, error) { runtime.Goexit(); return nil, nil }, "internal", "goroutine"},
		{func() (any, error) { return math.NaN(), nil }, "internal", "NaN"},
	} {
		_, err := doing(func(context.Context, *Call) (any, error) { return each.work() }).try(t, `{}`)
		failsWith(t, err, each.code, each.words)
	}
}

func TestEventsArriveAndTheChunksAreTheResult(t *testing.T) {
	reply := must(doing(func(_ context.Context, call *Call) (any, error) {
		call.Progress(1, 2, "half")
		call.Progress(math.NaN(), 0, "")
		call.Log(slog.LevelWarn, "careful")
		call.ResourceUpdated("about")
		if call.Charge(Usage{Cost: -1}) == nil {
			t.Error("a negative charge was accepted")
		}
		return nil, errors.Join(call.Chunk("a"), call.Chunk("b"), call.Chunk(1), call.Charge(Usage{Cost: 0.07}))
	}).try(t, `{}`))
	equal(t, reply, &Reply{
		Text: "ab", Value: json.RawMessage(`{"chunks":[1]}`), Content: []Content{&TextContent{Text: "ab"}},
		Chunks: []string{"a", "b", "1"}, Progress: []ProgressReport{{1, 2, "half"}}, Logs: []string{"warning: careful"},
		Charged: Usage{Cost: 0.07}, UpdatedURIs: []string{"about"},
	})
}

func TestAStoppedCallFailsWhateverItsHandlerReturns(t *testing.T) {
	h := doing(func(ctx context.Context, call *Call) (any, error) {
		call.Progress(0, 0, "started")
		<-ctx.Done()
		return "half", nil
	})
	late, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := h.CallTool(late, "t", nil)
	failsWith(t, err, "deadline_exceeded", "")

	ctx, cancel := context.WithCancel(t.Context())
	h.OnEvent = func(*Reply) { cancel() }
	_, err = h.CallTool(ctx, "t", nil)
	failsWith(t, err, "cancelled", "")
}

func TestChatGivesTheAnswerOrSaysWhyNot(t *testing.T) {
	h := doing(func(ctx context.Context, call *Call) (any, error) {
		reply, err := call.Chat(ctx, &ChatRequest{Prompt: "Hi"})
		if errors.Is(err, ErrBudgetExceeded) {
			return "no budget", nil
		}
		if err != nil {
			return nil, err
		}
		return reply.Text, nil
	})
	_, err := h.try(t, `{}`)
	failsWith(t, err, "no_gateway", "")
	h.Model = func(request *ChatRequest) (string, error) {
		equal(t, request.Messages, []Message{TextMessage(RoleUser, "Hi")})
		return "Hello", nil
	}
	equal(t, must(h.try(t, `{}`)).Text, "Hello")
	h.Model = func(*ChatRequest) (string, error) { return "", &Error{Code: "budget_exceeded"} }
	equal(t, must(h.try(t, `{}`)).Text, "no budget")
}

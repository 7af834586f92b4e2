package plugbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

func TestQuestionsAreAnsweredInOrderAndAFormThatDoesNotFitIsSentBack(t *testing.T) {
	type person struct {
		Name string  `json:"name" pattern:"^A"`
		Age  int     `json:"age" default:"30"`
		Pet  *string `json:"pet" enum:"cat,dog"`
	}
	h := doing(func(_ context.Context, call *Call) (any, error) {
		first, err1 := call.Confirm("Sure?")
		second, err2 := call.Confirm("Sure?")
		text, err3 := call.Sample("Hi", nil)
		roots, err4 := call.Roots()
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return nil, err
		}
		who, err := Elicit[person](call, "Who?")
		return fmt.Sprint(first, second, " ", text, " ", roots, who), err
	})
	h.Answers = []any{true, false, "Hello", []string{"file:///a"}, Meta{"name": "Bob"}, Meta{"name": "Ada"}}
	reply := must(h.try(t, `{}`))
	equal(t, reply.Text, "true false Hello [file:///a] &{Ada 30 <nil>}")

	var shown struct{ RequestedSchema map[string]any }
	equal(t, json.Unmarshal(reply.Questions[5].Params.(json.RawMessage), &shown), nil)
	equal(t, mustJSON(shown.RequestedSchema), `{"properties":{"age":{"default":30,"type":"integer"},"name":{"type":"string"},`+
		`"pet":{"enum":["cat","dog"],"type":"string"}},"required":["name"],"type":"object"}`)
}

func TestAnAnswerCountsOnlyIfTheStateShowsThatItsWordsWereAsked(t *testing.T) {
	// round returns what is still to be asked, or nil.
	round := func(state, words string, unsealed bool) *pb.InputRequired {
		var c conversation
		resume := &pb.Resume{State: state, ResponsesJson: map[string]string{"k": `{"action":"accept"}`}}
		answers, err := c.ask(resume, map[string]Question{"k": {Method: "m", Params: Meta{"message": words}, Unsealed: unsealed}})
		equal(t, answers == nil, err == ErrInputRequired)
		return c.inputRequired()
	}
	asked := round("", "Erase 1?", false)
	if asked == nil {
		t.Fatal("a volunteered answer counted")
	}
	equal(t, round(asked.State, "Erase 1?", false) == nil, true)
	equal(t, round(asked.State, "Erase 2?", false) == nil, false)
	equal(t, round("another version's", "Erase 1?", false) == nil, false)
	equal(t, round("", "Erase 1?", true) == nil, true)
}

func TestAnUnansweredQuestionIsTheOutcomeEvenIfItsErrorIsIgnored(t *testing.T) {
	h := doing(func(_ context.Context, call *Call) (any, error) {
		agreed, _ := call.Confirm("Sure?")
		return fmt.Sprint(agreed), nil
	})
	h.Answers = []any{true}
	equal(t, must(h.try(t, `{}`)).Text, "true")
}

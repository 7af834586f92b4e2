package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"plugbridge.invalid/plugbridge"
)

type (
	object    = map[string]any
	questions = map[string]plugbridge.Question
)

// The suite expects notifications to arrive while the call is still running.
const stagePause = 50 * time.Millisecond

// A WAV file with no samples.
const silence = "RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00" +
	"\x40\x1f\x00\x00\x40\x1f\x00\x00\x01\x00\x08\x00data\x00\x00\x00\x00"

var (
	askName  = form("What is your name?", object{"name": "string"})
	askRoots = plugbridge.Question{Method: "roots/list"}
)

func pixel() []byte {
	var file bytes.Buffer
	if err := png.Encode(&file, image.NewGray(image.Rect(0, 0, 1, 1))); err != nil {
		panic(err)
	}
	return file.Bytes()
}

// form takes each field's schema, or just its type.
func form(message string, fields object) plugbridge.Question {
	properties, required := object{}, []string{}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field, isSchema := fields[name].(object)
		if !isSchema {
			field = object{"type": fields[name]}
		}
		properties[name] = field
		if field["default"] == nil {
			required = append(required, name)
		}
	}
	schema := object{"type": "object", "properties": properties, "required": required}
	return plugbridge.Question{Method: "elicitation/create", Params: object{"message": message, "requestedSchema": schema}}
}

func sampling(text string) plugbridge.Question {
	turn := object{"role": "user", "content": object{"type": "text", "text": text}}
	return plugbridge.Question{Method: "sampling/createMessage", Params: object{"messages": []any{turn}, "maxTokens": 100}}
}

// ask asks each round in turn, and returns the answers as text.
func ask(call *plugbridge.Call, prefix string, rounds ...questions) (string, error) {
	var all []map[string]json.RawMessage
	for _, round := range rounds {
		answers, err := call.Ask(round)
		if err != nil {
			return "", err
		}
		all = append(all, answers)
	}
	text, err := json.Marshal(all)
	return prefix + " " + string(text), err
}

func tool[In any](p *plugbridge.Plugin, name string, run func(context.Context, *plugbridge.Call, In) (string, error)) {
	plugbridge.AddTool(p, described(name, "For the conformance suite."),
		func(ctx context.Context, call *plugbridge.Call, in In) (*plugbridge.Result, string, error) {
			text, err := run(ctx, call, in)
			return nil, text, err
		})
}

func constant(p *plugbridge.Plugin, name string, content ...plugbridge.Content) {
	plugbridge.AddTool(p, described(name, "Always gives the same."),
		func(context.Context, *plugbridge.Call, any) (*plugbridge.Result, any, error) {
			return &plugbridge.Result{Content: content}, nil, nil
		})
}

func text(words string) plugbridge.Content { return &plugbridge.TextContent{Text: words} }

func fromUser(content ...plugbridge.Content) *plugbridge.PromptResult {
	return &plugbridge.PromptResult{Messages: []plugbridge.Message{{Content: content}}}
}

func simplePrompt(context.Context, *plugbridge.Call, any) (*plugbridge.PromptResult, error) {
	return fromUser(text("This is a simple prompt for testing.")), nil
}

// addConformance adds what the official conformance suite calls by name.
func addConformance(p *plugbridge.Plugin) {
	addTools(p)
	addAskers(p)
	addResources(p)
	addPrompts(p)
}

func addTools(p *plugbridge.Plugin) {
	picture := &plugbridge.ImageContent{Data: pixel()}
	constant(p, "test_simple_text", text("This is a simple text response for testing."))
	constant(p, "test_image_content", picture)
	constant(p, "test_audio_content", &plugbridge.AudioContent{Data: []byte(silence)})
	constant(p, "test_embedded_resource", &plugbridge.EmbeddedResource{URI: "test://embedded-resource", Text: "Embedded."})
	constant(p, "test_multiple_content_types",
		text("Three kinds:"), picture, &plugbridge.EmbeddedResource{URI: "test://mixed.json", Text: "{}"})

	for _, name := range []string{"test_tool_with_logging", "test_logging_tool"} {
		tool(p, name, func(ctx context.Context, call *plugbridge.Call, _ any) (string, error) {
			for _, stage := range []string{"execution started", "processing data", "execution completed"} {
				call.Log(slog.LevelInfo, "Tool "+stage)
				pause(ctx, stagePause)
			}
			return "Logged.", nil
		})
	}
	tool(p, "test_tool_with_progress", func(ctx context.Context, call *plugbridge.Call, _ any) (string, error) {
		for _, done := range []float64{0, 50, 100} {
			call.Progress(done, 100, "")
			pause(ctx, stagePause)
		}
		return "Finished.", nil
	})
	tool(p, "test_error_handling", func(context.Context, *plugbridge.Call, any) (string, error) {
		return "", errors.New("This tool intentionally returns an error for testing")
	})

	var added atomic.Int64
	nextName := func() string { return fmt.Sprintf("added_%d", added.Add(1)-1) }
	tool(p, "test_trigger_tool_change", func(context.Context, *plugbridge.Call, any) (string, error) {
		constant(p, nextName(), text("New."))
		return "", nil
	})
	tool(p, "test_trigger_prompt_change", func(context.Context, *plugbridge.Call, any) (string, error) {
		plugbridge.AddPrompt(p, &plugbridge.Prompt{Name: nextName(), Description: "Takes nothing."}, simplePrompt)
		return "", nil
	})
}

func addAskers(p *plugbridge.Plugin) {
	asker := func(name, ending string, rounds ...questions) {
		plugbridge.AddTool(p, described(name, "Asks the client."),
			func(_ context.Context, call *plugbridge.Call, _ any) (*plugbridge.Result, string, error) {
				answers, err := ask(call, ending, rounds...)
				return nil, answers, err
			})
	}
	const prefix = "test_input_required_result_"
	sure := questions{"confirm": form("Sure?", object{"ok": "boolean"})}
	// The suite also volunteers an answer to this one, with no state.
	volunteered := askName
	volunteered.Unsealed = true

	asker("test_missing_capability", "Done:", questions{"question": sampling("Anyone there?")})
	asker("test_streaming_elicitation", "Done:", questions{"user_name": askName})
	asker(prefix+"elicitation", "Done:", questions{"user_name": volunteered})
	asker(prefix+"sampling", "Done:", questions{"capital_question": sampling("What is the capital of France?")})
	asker(prefix+"list_roots", "Done:", questions{"client_roots": askRoots})
	asker(prefix+"request_state", "state-ok", sure)
	asker(prefix+"tampered_state", "Done:", sure)
	asker(prefix+"multi_round", "Done:",
		questions{"step1": askName}, questions{"step2": form("Which colour?", object{"color": "string"})})
	asker(prefix+"multiple_inputs", "Done:",
		questions{"user_name": askName, "greeting": sampling("Greet me."), "client_roots": askRoots})
	asker("test_elicitation_sep1034_defaults", "Done:", questions{"defaults": form("Check these.", object{
		"name":     object{"type": "string", "default": "John Doe"},
		"age":      object{"type": "integer", "default": 30},
		"score":    object{"type": "number", "default": 95.5},
		"status":   object{"type": "string", "enum": strings.Fields("active inactive pending"), "default": "active"},
		"verified": object{"type": "boolean", "default": true},
	})})
	options := object{"type": "string", "enum": strings.Fields("option1 option2 option3")}
	titled := []object{{"const": "value1", "title": "Value1"}, {"const": "value2", "title": "Value2"}}
	asker("test_elicitation_sep1330_enums", "Done:", questions{"enums": form("Choose.", object{
		"untitledSingle": options,
		"titledSingle":   object{"type": "string", "oneOf": titled},
		"legacyEnum":     object{"type": "string", "enum": []string{"opt1", "opt2"}, "enumNames": []string{"One", "Two"}},
		"untitledMulti":  object{"type": "array", "items": options},
		"titledMulti":    object{"type": "array", "items": object{"anyOf": titled}},
	})})

	tool(p, prefix+"capabilities", func(_ context.Context, call *plugbridge.Call, _ any) (string, error) {
		possible := questions{"elicitation": askName, "sampling": sampling("Hello?"), "roots": askRoots}
		maps.DeleteFunc(possible, func(key string, _ plugbridge.Question) bool { return call.ClientCapabilities()[key] == nil })
		return ask(call, "Done:", possible)
	})
	type samplingInput struct {
		Prompt string `json:"prompt"`
	}
	tool(p, "test_sampling", func(_ context.Context, call *plugbridge.Call, in samplingInput) (string, error) {
		answer, err := call.Sample(in.Prompt, &plugbridge.SampleOptions{MaxTokens: 100})
		return "LLM response: " + answer, err
	})
	type elicitationInput struct {
		Message string `json:"message"`
	}
	tool(p, "test_elicitation", func(_ context.Context, call *plugbridge.Call, in elicitationInput) (string, error) {
		who := form(in.Message, object{"username": "string", "email": "string"})
		return ask(call, "User response:", questions{"who": who})
	})
}

func addResources(p *plugbridge.Plugin) {
	staticText := func(context.Context, *plugbridge.Call, any) (*plugbridge.Result, error) {
		return plugbridge.TextResult("This is the content of the static text resource."), nil
	}
	plugbridge.AddResource(p, &plugbridge.Resource{URI: "test://watched-resource", Description: "Text to subscribe to."}, staticText)
	plugbridge.AddResource(p, &plugbridge.Resource{URI: "test://static-text", Description: "Text.", MIMEType: "text/plain"}, staticText)
	plugbridge.AddResource(p, &plugbridge.Resource{URI: "test://static-binary", Description: "An image.", MIMEType: "image/png"},
		func(context.Context, *plugbridge.Call, any) (*plugbridge.Result, error) {
			return &plugbridge.Result{Content: []plugbridge.Content{&plugbridge.EmbeddedResource{Blob: pixel()}}}, nil
		})
	plugbridge.AddResource(p, &plugbridge.Resource{URI: "test://template/{id}/data", Description: "Data by id."},
		func(_ context.Context, _ *plugbridge.Call, variables map[string]string) (*plugbridge.Result, error) {
			id := variables["id"]
			return &plugbridge.Result{Value: object{"id": id, "templateTest": true, "data": "Data for ID: " + id}}, nil
		})
}

func addPrompts(p *plugbridge.Plugin) {
	plugbridge.AddPrompt(p, &plugbridge.Prompt{Name: "test_simple_prompt", Description: "Takes nothing."}, simplePrompt)

	type twoArguments struct {
		First  string `json:"arg1"`
		Second string `json:"arg2"`
	}
	plugbridge.AddPrompt(p, &plugbridge.Prompt{
		Name:        "test_prompt_with_arguments",
		Description: "Takes two arguments.",
		Complete:    map[string]plugbridge.Completer{"arg1": plugbridge.Choices("paris", "park", "party")},
	}, func(_ context.Context, _ *plugbridge.Call, in twoArguments) (*plugbridge.PromptResult, error) {
		return fromUser(text(fmt.Sprintf("Prompt with arguments: arg1='%s', arg2='%s'", in.First, in.Second))), nil
	})

	type embedding struct {
		URI string `json:"resourceUri"`
	}
	plugbridge.AddPrompt(p, &plugbridge.Prompt{Name: "test_prompt_with_embedded_resource", Description: "Embeds a resource."},
		func(_ context.Context, _ *plugbridge.Call, in embedding) (*plugbridge.PromptResult, error) {
			return fromUser(&plugbridge.EmbeddedResource{URI: in.URI, Text: "Embedded."}, text("Use the resource above.")), nil
		})
	plugbridge.AddPrompt(p, &plugbridge.Prompt{Name: "test_prompt_with_image", Description: "Shows an image."},
		func(context.Context, *plugbridge.Call, any) (*plugbridge.PromptResult, error) {
			return fromUser(&plugbridge.ImageContent{Data: pixel()}, text("Describe the image above.")), nil
		})
	plugbridge.AddPrompt(p, &plugbridge.Prompt{Name: "test_input_required_result_prompt", Description: "Asks first."},
		func(_ context.Context, call *plugbridge.Call, _ any) (*plugbridge.PromptResult, error) {
			answer, err := ask(call, "Use", questions{"user_context": form("Which context?", object{"context": "string"})})
			return fromUser(text(answer)), err
		})
}

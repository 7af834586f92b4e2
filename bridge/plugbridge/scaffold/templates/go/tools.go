package main

import (
	"context"
	"fmt"
	"time"

	pb "example.com/plugin/gen/plugbridgev1"
)

const (
	pluginName    = "my-plugin"
	pluginVersion = "0.1.0"

	defaultDelayMS = 100
)

// The bridge checks arguments against the input schema, but does not fill in its defaults.
var tools = []Tool{
	{
		Handler: add,
		Spec: &pb.Tool{
			Name:        "add",
			Description: "Add two 64-bit integers.",
			Hints:       &pb.ToolHints{ReadOnly: new(true)},
			InputSchemaJson: `{
				"type": "object",
				"properties": {
					"a": {"type": "integer", "minimum": -9223372036854775808, "maximum": 9223372036854775807},
					"b": {"type": "integer", "minimum": -9223372036854775808, "maximum": 9223372036854775807}
				},
				"required": ["a", "b"],
				"additionalProperties": false
			}`,
			OutputSchemaJson: `{
				"type": "object",
				"properties": {"sum": {"type": "integer"}},
				"required": ["sum"]
			}`,
		},
	},
	{
		Handler: count,
		Spec: &pb.Tool{
			Name:        "count",
			Description: "Count from 1, streaming one number a line.",
			Hints:       &pb.ToolHints{ReadOnly: new(true)},
			Streaming:   true,
			InputSchemaJson: `{
				"type": "object",
				"properties": {
					"to": {"type": "integer", "minimum": 1, "maximum": 1000},
					"delay_ms": {"type": "integer", "minimum": 0, "maximum": 60000, "default": 100}
				},
				"required": ["to"],
				"additionalProperties": false
			}`,
		},
	},
}

var resources = []Resource{
	{
		Handler: about,
		Spec: &pb.Resource{
			Uri:         "about",
			Name:        "About",
			Description: "What this plugin is.",
			MimeType:    "text/plain",
		},
	},
}

func add(_ context.Context, call *Call) (*pb.CallResult, error) {
	// Typed fields keep integers exact; decoding into `any` would round them to float64.
	var args struct {
		A int64 `json:"a"`
		B int64 `json:"b"`
	}
	if err := call.Decode(&args); err != nil {
		return nil, err
	}
	sum := args.A + args.B
	if (sum > args.A) != (args.B > 0) {
		return nil, &Error{
			Code:       "overflow",
			Message:    "The sum does not fit in 64 bits.",
			Suggestion: "Use smaller numbers.",
		}
	}
	return JSONResult(struct {
		Sum int64 `json:"sum"`
	}{sum})
}

func count(ctx context.Context, call *Call) (*pb.CallResult, error) {
	args := struct {
		To      int `json:"to"`
		DelayMS int `json:"delay_ms"`
	}{DelayMS: defaultDelayMS}
	if err := call.Decode(&args); err != nil {
		return nil, err
	}
	for n := 1; n <= args.To; n++ {
		if err := call.Progress(ctx, float64(n), float64(args.To)); err != nil {
			return nil, err
		}
		if err := call.Chunk(ctx, fmt.Sprintln(n)); err != nil {
			return nil, err
		}
		select {
		case <-time.After(time.Duration(args.DelayMS) * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// An empty result makes the chunks the result.
	return &pb.CallResult{}, nil
}

func about(context.Context, *Call) (*pb.CallResult, error) {
	return TextResult(pluginName + " is a plugbridge plugin."), nil
}

// Adds an echo to the Go template, as its author would add a tool.
package main

import (
	"context"

	pb "example.com/plugin/gen/plugbridgev1"
)

func init() {
	tools = append(tools, Tool{
		Handler: echo,
		Spec: &pb.Tool{
			Name:            "echo",
			Description:     "Say it back.",
			InputSchemaJson: `{"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}`,
		},
	})
}

func echo(_ context.Context, call *Call) (*pb.CallResult, error) {
	var args struct {
		Text string `json:"text"`
	}
	if err := call.Decode(&args); err != nil {
		return nil, err
	}
	return TextResult(args.Text), nil
}

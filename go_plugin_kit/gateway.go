package plugbridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// A ChatRequest asks a model for one answer. It needs a Prompt, Messages or both.
type ChatRequest struct {
	Messages        []Message // Each may hold text and images.
	Prompt          string    // A last message, from the user.
	Model           string    // [Call.DefaultModel] by default.
	MaxOutputTokens uint32    // The operator's limit by default, which also caps it.
	Temperature     *float64  // The provider's by default.

	// OnText, if set, gets each piece of the answer as it is written. An error from it ends the request.
	OnText func(text string) error
}

// A ChatReply is a model's whole answer.
type ChatReply struct {
	Text         string
	Model        string
	FinishReason string // The provider's word, such as "stop" or "length".
	Usage        Usage  // What the caller has been charged.
}

// A chatFunc sends one request to a gateway, and passes on its events. The test harness has its own.
type chatFunc func(context.Context, *pb.LlmAccess, *pb.ChatRequest, func(*pb.ChatResponse) error) error

// DefaultModel returns the model that [Call.Chat] uses if none is named, or "" if the plugin is granted none.
func (c *Call) DefaultModel() string { return c.request.GetLlm().GetDefaultModel() }

// Chat calls a model through the bridge, which holds the key and charges the caller. The gateway's failures
// are of type [*Error]; see [ErrBudgetExceeded].
func (c *Call) Chat(ctx context.Context, request *ChatRequest) (*ChatReply, error) {
	if c.request.GetLlm() == nil {
		return nil, &Error{
			Code:       "no_gateway",
			Message:    "This plugin may not call a model.",
			Suggestion: `The operator can grant it one, with llm = { models = ["..."] } in its settings.`,
		}
	}
	var text strings.Builder
	var done *pb.ChatDone
	err := c.chat(ctx, c.request.GetLlm(), request.wire(), func(event *pb.ChatResponse) error {
		switch {
		case event.GetError() != nil:
			return readError(event.GetError())
		case event.GetDone() != nil:
			done = event.GetDone()
		case event.GetText() != "":
			text.WriteString(event.GetText())
			if request.OnText != nil {
				return request.OnText(event.GetText())
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if done == nil {
		return nil, &Error{Code: "llm_unavailable", Message: "The gateway broke off its answer.", Retryable: true}
	}
	return &ChatReply{
		Text: text.String(), Model: done.Model, FinishReason: done.FinishReason, Usage: readUsage(done.Usage),
	}, nil
}

func (r *ChatRequest) wire() *pb.ChatRequest {
	turn := func(message Message) *pb.ChatMessage {
		return &pb.ChatMessage{Role: string(cmp.Or(message.Role, RoleUser)), Content: each(message.Content, Content.wire)}
	}
	turns := each(r.Messages, turn)
	if r.Prompt != "" || turns == nil {
		turns = append(turns, turn(TextMessage(RoleUser, r.Prompt)))
	}
	return cleaned(&pb.ChatRequest{
		Model: r.Model, Messages: turns, MaxOutputTokens: unlessZero(r.MaxOutputTokens), Temperature: r.Temperature,
	})
}

// bridgeGateway reaches the gateway of whichever bridge made the call. Each request has a connection of its own,
// which costs little beside a model's answer, and leaves none open to a bridge that has gone.
//
// It uses the TLS files that the plugin serves with, if any, since the bridge is the peer on both connections.
func bridgeGateway(serving *tls.Config) chatFunc {
	dialing := &tls.Config{}
	if serving != nil {
		dialing = &tls.Config{Certificates: serving.Certificates, RootCAs: serving.ClientCAs}
	}
	return func(
		ctx context.Context, access *pb.LlmAccess, request *pb.ChatRequest, receive func(*pb.ChatResponse) error,
	) error {
		transport := insecure.NewCredentials()
		if access.GetTls() {
			transport = credentials.NewTLS(dialing)
		}
		connection, err := grpc.NewClient(access.GetAddress(),
			grpc.WithTransportCredentials(transport), grpc.WithNoProxy(), grpc.WithDisableServiceConfig())
		if err != nil {
			return gatewayError(ctx, err)
		}
		defer connection.Close()
		ctx = metadata.AppendToOutgoingContext(ctx, "plugbridge-token", access.GetToken())
		stream, err := pb.NewLlmServiceClient(connection).Chat(ctx, request)
		if err != nil {
			return gatewayError(ctx, err)
		}
		for {
			event, err := stream.Recv()
			if err == io.EOF {
				return nil
			}
			if err != nil {
				return gatewayError(ctx, err)
			}
			if err := receive(event); err != nil || event.GetDone() != nil {
				return err
			}
		}
	}
}

func gatewayError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	answer := status.Convert(err)
	message := fmt.Sprintf("The gateway answered %v: %s", answer.Code(), answer.Message())
	if answer.Code() == codes.Unavailable {
		return &Error{Code: "llm_unavailable", Message: message, Retryable: true}
	}
	return &Error{Code: "llm_refused", Message: message}
}

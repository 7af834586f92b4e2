package plugbridge

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// A Completer suggests values for a prompt's argument or a template's variable. It gets what has been typed
// so far, and the values already chosen for the others.
type Completer func(ctx context.Context, call *Call, typed string, others map[string]string) ([]string, error)

// Choices suggests those of the values that begin with what was typed, whatever its case.
func Choices(values ...string) Completer {
	return func(_ context.Context, _ *Call, typed string, _ map[string]string) ([]string, error) {
		typed = strings.ToLower(typed)
		return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
			return !strings.HasPrefix(strings.ToLower(value), typed)
		}), nil
	}
}

func checkCompleters(completers map[string]Completer, names []string) error {
	for name := range completers {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no %q to complete; there are %q", name, names)
		}
	}
	return nil
}

func (t *target) complete(ctx context.Context, call *Call) (*pb.CallResult, error) {
	query := call.request.GetCompletion()
	values := []string{}
	if completer := t.completers[query.GetArgument()]; completer != nil {
		suggested, err := completer(ctx, call, query.GetValue(), query.GetOtherArguments())
		if err != nil {
			return nil, err
		}
		values = append(values, suggested...)
	}
	return &pb.CallResult{ValueJson: mustJSON(values)}, nil
}

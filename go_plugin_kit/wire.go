package plugbridge

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

// mustJSON panics at a value that JSON cannot hold, which is a bug in the plugin.
func mustJSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // A model reads this text.
	if err := encoder.Encode(value); err != nil {
		panic(fmt.Sprintf("plugbridge: a %T cannot be sent as JSON: %v", value, err))
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// parseJSON is json.Unmarshal, except that a number in an interface stays exact.
func parseJSON(text string, into any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); err != io.EOF {
		return errors.New("there is text after the JSON value")
	}
	return nil
}

// cleaned replaces the invalid UTF-8 in a message's strings, which protobuf would refuse to send.
func cleaned[M proto.Message](message M) M {
	cleanMessage(message.ProtoReflect())
	return message
}

func cleanMessage(message protoreflect.Message) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap(): // The kit's maps hold only JSON text and its keys.
		case field.IsList():
			list := value.List()
			for i := range list.Len() {
				cleanValue(field, list.Get(i), func(valid protoreflect.Value) { list.Set(i, valid) })
			}
		default:
			cleanValue(field, value, func(valid protoreflect.Value) { message.Set(field, valid) })
		}
		return true
	})
}

func cleanValue(field protoreflect.FieldDescriptor, value protoreflect.Value, replace func(protoreflect.Value)) {
	if field.Kind() == protoreflect.MessageKind {
		cleanMessage(value.Message())
	} else if field.Kind() == protoreflect.StringKind && !utf8.ValidString(value.String()) {
		replace(protoreflect.ValueOfString(strings.ToValidUTF8(value.String(), "\uFFFD")))
	}
}

func wireDuration(duration time.Duration) *durationpb.Duration {
	if duration <= 0 {
		return nil
	}
	return durationpb.New(duration)
}

// unlessZero leaves an optional field unset for the zero value.
func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func each[From, To any](items []From, convert func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

package plugbridge

import (
	"cmp"
	"fmt"
	"mime"
	"path"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// A Result is what a tool or a resource gives.
type Result struct {
	Content []Content // What the model reads. Without any, it reads the value.
	Value   any       // A JSON value, for programs. For a tool it replaces the handler's output.
	Meta    Meta
}

// TextResult returns a result that holds only this text.
func TextResult(text string) *Result {
	return &Result{Content: []Content{&TextContent{Text: text}}}
}

// Meta is published as MCP's _meta.
type Meta map[string]any

// A Role is the speaker of a message, or the audience of some content. The zero Role is the user.
type Role string

// The roles. Only a [ChatRequest] takes RoleSystem.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleSystem    Role = "system"
)

// A Message is one turn of a prompt, or of a conversation with a model.
type Message struct {
	Role    Role
	Content []Content
}

// TextMessage returns a message that holds only this text.
func TextMessage(role Role, text string) Message {
	return Message{Role: role, Content: []Content{&TextContent{Text: text}}}
}

// An Icon is a picture for a client's user interface.
type Icon struct {
	Source   string // An https: URL or a data: URI.
	MIMEType string
	Sizes    []string // Each such as "48x48", or "any".
	Theme    string   // The background that it is drawn for: "light", "dark", or "" for both.
}

// Annotations tell a client how to use or show some content or a resource.
type Annotations struct {
	Audience     []Role
	Priority     *float64 // From 0, entirely optional, to 1, required.
	LastModified string   // An ISO 8601 moment, such as "2030-01-31T12:00:00Z".
}

// Content is a pointer to a [TextContent], [ImageContent], [AudioContent], [EmbeddedResource] or [ResourceLink].
type Content interface {
	wire() *pb.Content
}

// TextContent is plain text.
type TextContent struct {
	Text        string
	Annotations *Annotations
	Meta        Meta
}

// ImageContent is an image.
type ImageContent struct {
	Data        []byte // The file's bytes, not base64.
	MIMEType    string // "image/png" by default.
	Annotations *Annotations
	Meta        Meta
}

// AudioContent is a sound.
type AudioContent struct {
	Data        []byte // The file's bytes, not base64.
	MIMEType    string // "audio/wav" by default.
	Annotations *Annotations
	Meta        Meta
}

// An EmbeddedResource is a file, given as Text or as a Blob. As a resource's own body it needs no URI.
type EmbeddedResource struct {
	URI         string // A relative one names one of the plugin's own resources.
	MIMEType    string // By default it is guessed from the URI.
	Text        string
	Blob        []byte
	Annotations *Annotations
	Meta        Meta
}

// A ResourceLink points to something that the client can read.
type ResourceLink struct {
	URI         string // A relative one names one of the plugin's own resources.
	Name        string
	Title       string
	Description string
	MIMEType    string
	Size        *uint64 // In bytes; nil means unknown.
	Icons       []Icon
	Annotations *Annotations
	Meta        Meta
}

func (c *TextContent) wire() *pb.Content {
	return &pb.Content{Body: &pb.Content_Text{Text: c.Text}, Annotations: c.Annotations.wire(), MetaJson: c.Meta.wire()}
}

func (c *ImageContent) wire() *pb.Content {
	return wireData(c.Data, cmp.Or(c.MIMEType, "image/png"), c.Annotations, c.Meta)
}

func (c *AudioContent) wire() *pb.Content {
	return wireData(c.Data, cmp.Or(c.MIMEType, "audio/wav"), c.Annotations, c.Meta)
}

func (c *EmbeddedResource) wire() *pb.Content {
	block := wireData(c.Blob, c.MIMEType, c.Annotations, c.Meta)
	fallback := "application/octet-stream"
	if c.Blob == nil {
		block.Body, fallback = &pb.Content_Text{Text: c.Text}, "text/plain"
	}
	block.Uri = c.URI
	if c.URI != "" && c.MIMEType == "" {
		guessed, _, _ := mime.ParseMediaType(mime.TypeByExtension(path.Ext(c.URI))) // Empty if unknown.
		block.MimeType = cmp.Or(guessed, fallback)
	}
	return block
}

func (c *ResourceLink) wire() *pb.Content {
	return &pb.Content{
		Uri:         c.URI,
		Name:        c.Name,
		Title:       c.Title,
		Description: c.Description,
		MimeType:    c.MIMEType,
		Size:        c.Size,
		Icons:       wireIcons(c.Icons),
		Annotations: c.Annotations.wire(),
		MetaJson:    c.Meta.wire(),
	}
}

func wireData(data []byte, mimeType string, annotations *Annotations, meta Meta) *pb.Content {
	return &pb.Content{
		Body: &pb.Content_Data{Data: data}, MimeType: mimeType, Annotations: annotations.wire(), MetaJson: meta.wire(),
	}
}

func (r *Result) wire() *pb.CallResult {
	if r == nil {
		return &pb.CallResult{}
	}
	encoded := &pb.CallResult{Content: each(r.Content, Content.wire), MetaJson: r.Meta.wire()}
	if r.Value != nil {
		encoded.ValueJson = mustJSON(r.Value)
	}
	return encoded
}

func (m Meta) wire() string {
	if len(m) == 0 {
		return ""
	}
	return mustJSON(m)
}

func (r Role) wire() pb.Role {
	switch r {
	case RoleUser, "":
		return pb.Role_ROLE_USER
	case RoleAssistant:
		return pb.Role_ROLE_ASSISTANT
	}
	panic(fmt.Sprintf("plugbridge: the role is %q; use RoleUser or RoleAssistant", r))
}

func (a *Annotations) wire() *pb.Annotations {
	if a == nil {
		return nil
	}
	return &pb.Annotations{Audience: each(a.Audience, Role.wire), Priority: a.Priority, LastModified: a.LastModified}
}

func wireIcons(icons []Icon) []*pb.Icon {
	return each(icons, func(icon Icon) *pb.Icon {
		return &pb.Icon{Src: icon.Source, MimeType: icon.MIMEType, Sizes: icon.Sizes, Theme: icon.Theme}
	})
}

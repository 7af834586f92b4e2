package plugbridge

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	pb "plugbridge.invalid/plugbridge/internal/plugbridgev1"
)

// A conversation tracks one round of a call's questions. Its zero value has asked nothing.
type conversation struct {
	mu         sync.Mutex
	known      map[string]exchange // What the sealed state shows was asked; nil until the first question.
	next       map[string]exchange // The state for the next round.
	seen       map[string]int
	unanswered map[string]*pb.InputRequest
}

// An exchange has the digest of its question, so an answer counts only for the exact words that were asked.
type exchange struct {
	Digest string          `json:"digest"`
	Answer json.RawMessage `json:"answer,omitempty"`
	// Orders the questions of one round, which the contract's map does not. The test harness answers by it.
	Position int `json:"position,omitempty"`
}

func (c *conversation) start(resume *pb.Resume) {
	if json.Unmarshal([]byte(resume.GetState()), &c.known) != nil || c.known == nil {
		c.known = map[string]exchange{} // There is no state, or another version of the plugin made it.
	}
	for key, asked := range c.known {
		if asked.Answer == nil {
			c.known[key] = exchange{Digest: asked.Digest, Answer: answerIn(resume, key)}
		}
	}
	c.next, c.unanswered = map[string]exchange{}, map[string]*pb.InputRequest{}
}

func (c *conversation) ask(resume *pb.Resume, questions map[string]Question) (map[string]json.RawMessage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.start(resume)
	}
	answers := map[string]json.RawMessage{}
	for _, key := range slices.Sorted(maps.Keys(questions)) {
		question, known := questions[key], c.known[key]
		switch {
		case known.Digest == question.digest() && known.Answer != nil:
			answers[key], c.next[key] = known.Answer, known
		case question.Unsealed && answerIn(resume, key) != nil:
			answers[key] = answerIn(resume, key) // It is not stored, or the next round would trust it.
		default:
			c.pose(key, question)
		}
	}
	if len(answers) < len(questions) {
		return nil, ErrInputRequired
	}
	return answers, nil
}

func (c *conversation) askAgain(key string, question Question) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pose(key, question)
}

func (c *conversation) pose(key string, question Question) {
	c.next[key] = exchange{Digest: question.digest(), Position: len(c.unanswered)}
	c.unanswered[key] = &pb.InputRequest{Method: question.Method, ParamsJson: question.paramsJSON()}
}

// nextKey gives a question the same key in every round.
func (c *conversation) nextKey(question Question) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen = map[string]int{}
	}
	digest := question.digest()
	c.seen[digest]++
	return fmt.Sprintf("%.12s-%d", digest, c.seen[digest])
}

// inputRequired returns nil if every question has its answer.
func (c *conversation) inputRequired() *pb.InputRequired {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unanswered) == 0 {
		return nil
	}
	// A copy, because a goroutine that the handler left behind could still ask.
	return &pb.InputRequired{Requests: maps.Clone(c.unanswered), State: mustJSON(c.next)}
}

// answerIn returns nil unless the client sent a JSON object under this key.
func answerIn(resume *pb.Resume, key string) json.RawMessage {
	text := strings.TrimSpace(resume.GetResponsesJson()[key])
	if !strings.HasPrefix(text, "{") || !json.Valid([]byte(text)) {
		return nil
	}
	return json.RawMessage(text)
}

func (q Question) paramsJSON() string {
	if q.Params == nil {
		return "{}"
	}
	return mustJSON(q.Params)
}

func (q Question) digest() string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(q.Method+"\n"+q.paramsJSON())))
}

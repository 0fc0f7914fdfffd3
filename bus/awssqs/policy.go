package awssqs

import (
	"encoding/json"
	"fmt"
	"slices"
)

// statementID names the one statement of a queue's policy that is ours.
const statementID = "ClaimbusTopics"

// queuePolicy is a queue's access policy, with all but our statement kept as it
// was written.
type queuePolicy struct {
	fields map[string]json.RawMessage
	others []json.RawMessage
	topics []string // the ARNs that our statement lets in
}

type statement struct {
	Sid       string
	Effect    string
	Principal struct{ Service string }
	Action    string
	Resource  string
	Condition struct {
		ArnEquals struct {
			SourceArn oneOrMany[string] `json:"aws:SourceArn"`
		}
	}
}

// oneOrMany is a list, which a policy may write as its only element.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]T)(list))
	}
	*list = make([]T, 1)
	return json.Unmarshal(data, &(*list)[0])
}

func parsePolicy(text string) (*queuePolicy, error) {
	p := &queuePolicy{fields: map[string]json.RawMessage{"Version": json.RawMessage(`"2012-10-17"`)}}
	if text == "" {
		return p, nil
	}
	var document struct{ Statement oneOrMany[json.RawMessage] }
	for _, into := range []any{&p.fields, &document} {
		if err := json.Unmarshal([]byte(text), into); err != nil {
			return nil, fmt.Errorf("sqs: read the queue's policy: %w", err)
		}
	}
	for _, raw := range document.Statement {
		// Another's statement may have any shape. Its Sid is read all the same.
		var s statement
		if _ = json.Unmarshal(raw, &s); s.Sid == statementID {
			p.topics = s.Condition.ArnEquals.SourceArn
		} else {
			p.others = append(p.others, raw)
		}
	}
	return p, nil
}

// allow lets topics send to the queue, and reports whether any is new.
func (p *queuePolicy) allow(topicARNs []string) (changed bool) {
	for _, topic := range topicARNs {
		if !slices.Contains(p.topics, topic) {
			p.topics, changed = append(p.topics, topic), true
		}
	}
	return changed
}

func (p *queuePolicy) format(queueARN string) (string, error) {
	s := statement{Sid: statementID, Effect: "Allow", Action: "sqs:SendMessage", Resource: queueARN}
	s.Principal.Service = "sns.amazonaws.com"
	s.Condition.ArnEquals.SourceArn = p.topics
	ours, err := json.Marshal(s)
	if err != nil {
		return "", err
	}
	if p.fields["Statement"], err = json.Marshal(append(slices.Clip(p.others), ours)); err != nil {
		return "", err
	}
	text, err := json.Marshal(p.fields)
	return string(text), err
}

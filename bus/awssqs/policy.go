package awssqs

import (
	"encoding/json"
	"fmt"
	"slices"
)

// statementID names the one statement of a queue's policy that is ours.
const statementID = "ClaimbusTopics"

const maxPolicySize = 8192

var errPolicyFull = fmt.Errorf("sqs: a queue's policy holds %d bytes, so spread the topics over several queues, "+
	"or write a policy with a wildcard and set NoDeclare", maxPolicySize)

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

func newPolicy() *queuePolicy {
	return &queuePolicy{fields: map[string]json.RawMessage{"Version": json.RawMessage(`"2012-10-17"`)}}
}

func parsePolicy(text string) (*queuePolicy, error) {
	p := newPolicy()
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

// edit changes which topics may send to the queue.
func (p *queuePolicy) edit(add, remove []string) {
	p.topics = slices.DeleteFunc(p.topics, func(topic string) bool { return slices.Contains(remove, topic) })
	for _, topic := range add {
		if !slices.Contains(p.topics, topic) {
			p.topics = append(p.topics, topic)
		}
	}
}

// format returns "", which removes a policy, if no statement is left.
func (p *queuePolicy) format(queueARN string) (string, error) {
	var statements []any
	for _, other := range p.others {
		statements = append(statements, other)
	}
	if len(p.topics) > 0 {
		ours := statement{Sid: statementID, Effect: "Allow", Action: "sqs:SendMessage", Resource: queueARN}
		ours.Principal.Service = "sns.amazonaws.com"
		ours.Condition.ArnEquals.SourceArn = p.topics
		statements = append(statements, ours)
	}
	if len(statements) == 0 {
		return "", nil
	}
	document := map[string]any{}
	for name, value := range p.fields {
		document[name] = value
	}
	document["Statement"] = statements
	text, err := json.Marshal(document)
	if err != nil {
		return "", err
	}
	if len(text) > maxPolicySize {
		return "", fmt.Errorf("%w: %d topics need %d bytes", errPolicyFull, len(p.topics), len(text))
	}
	return string(text), nil
}

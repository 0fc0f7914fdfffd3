package awssqs

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
)

const (
	managedKeyProblem = "the queue is encrypted with alias/aws/sqs, which SNS may not use, so every event to it is dropped"
	managedKeyFix     = "use SqsManagedSseEnabled, or a KMS key of your own whose policy lets sns.amazonaws.com call kms:GenerateDataKey* and kms:Decrypt"
)

// shutsOutSNS reports whether a queue has the KMS key that AWS manages, whose
// policy admits no other service and cannot be changed.
func shutsOutSNS(attributes map[string]string) bool {
	return strings.HasSuffix(attributes["KmsMasterKeyId"], "alias/aws/sqs")
}

// Inspect implements [transport.Inspector].
func (t *Transport) Inspect(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	_, attributes, err := t.describe(ctx, queue)
	if err != nil {
		return nil, err
	}
	var findings []blobstore.Finding
	if kept, err := strconv.Atoi(attributes["MessageRetentionPeriod"]); err == nil && kept < int(cloudqueue.Seconds(maxRetention)) {
		findings = append(findings, blobstore.Finding{
			Problem:   fmt.Sprintf("SQS deletes messages after %v", time.Duration(kept)*time.Second),
			Fix:       fmt.Sprintf("set MessageRetentionPeriod to %d (14 days)", cloudqueue.Seconds(maxRetention)),
			DropsData: true,
		})
	}
	if attributes["RedrivePolicy"] != "" {
		findings = append(findings, blobstore.Finding{
			Problem:   "the redrive policy counts receives during outages and deploys, and moves messages to a queue that keeps no blob alive",
			Fix:       "remove RedrivePolicy: claimbus keeps its own dead letters",
			DropsData: true,
		})
	}
	subscriber := strings.Contains(attributes["Policy"], ":sns:") || strings.Contains(attributes["Policy"], "sns.amazonaws.com")
	if subscriber && shutsOutSNS(attributes) {
		findings = append(findings, blobstore.Finding{Problem: managedKeyProblem, Fix: managedKeyFix, DropsData: true})
	}
	limit, err := strconv.Atoi(attributes["MaximumMessageSize"])
	if err == nil && limit < topicLimit && subscriber {
		findings = append(findings, blobstore.Finding{
			Problem:   fmt.Sprintf("the queue takes %d bytes, so SNS cannot deliver its larger messages", limit),
			Fix:       fmt.Sprintf("set MaximumMessageSize to %d", queueLimit),
			DropsData: true,
		})
	}
	return findings, nil
}

package s3store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/awsconf"
)

func (d *driver) Inspect(ctx context.Context) ([]blobstore.Finding, error) {
	var rules []types.LifecycleRule
	lifecycle, err := d.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: d.bucket})
	if err == nil {
		rules = lifecycle.Rules
	}
	findings, err := d.unreadable(err, "lifecycle rules", "s3:GetLifecycleConfiguration")
	if err != nil {
		return nil, err
	}
	rules = slices.DeleteFunc(rules, func(rule types.LifecycleRule) bool { return !d.reaches(rule) })
	for _, rule := range rules {
		findings = append(findings, harmOf(rule)...)
	}

	versioning, err := d.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: d.bucket})
	// A bucket whose versioning is suspended still has the versions from before.
	if err == nil && versioning.Status != "" && !slices.ContainsFunc(rules, d.expiresOldVersions) {
		problem := fmt.Sprintf("the bucket %q keeps versions, so deleting a blob frees nothing", *d.bucket)
		if versioning.Status == types.BucketVersioningStatusSuspended {
			problem = fmt.Sprintf("the bucket %q keeps versions of the blobs from before its versioning was suspended", *d.bucket)
		}
		findings = append(findings, blobstore.Finding{
			Problem: problem,
			Fix:     fmt.Sprintf("add a lifecycle rule that expires noncurrent versions, and expired delete markers, under the prefix %q", d.prefix),
		})
	}
	unread, err := d.unreadable(err, "versioning", "s3:GetBucketVersioning")
	return append(findings, unread...), err
}

// unreadable sorts the error from reading a setting. A setting that is absent
// is harmless; one that is hidden is worth a finding.
func (d *driver) unreadable(err error, setting, permission string) ([]blobstore.Finding, error) {
	code := awsconf.Code(err)
	switch {
	case code == "NoSuchLifecycleConfiguration", notImplemented(err):
		return nil, nil
	case code == "AccessDenied":
		return []blobstore.Finding{{
			Problem: fmt.Sprintf("the %s of the bucket %q could not be checked", setting, *d.bucket),
			Fix:     "check with credentials that have " + permission,
		}}, nil
	}
	return nil, d.classify(err)
}

// reaches reports whether a rule can apply to any of the store's keys, which
// have no tags.
func (d *driver) reaches(rule types.LifecycleRule) bool {
	prefix, tagged, _ := scopeOf(rule)
	overlaps := strings.HasPrefix(prefix, string(d.prefix)) || strings.HasPrefix(string(d.prefix), prefix)
	return rule.Status == types.ExpirationStatusEnabled && overlaps && !tagged
}

func (d *driver) expiresOldVersions(rule types.LifecycleRule) bool {
	prefix, _, sized := scopeOf(rule)
	expiration := rule.NoncurrentVersionExpiration
	return expiration != nil && aws.ToInt32(expiration.NewerNoncurrentVersions) == 0 &&
		!sized && strings.HasPrefix(string(d.prefix), prefix)
}

func scopeOf(rule types.LifecycleRule) (prefix string, tagged, sized bool) {
	filter := cmp.Or(rule.Filter, &types.LifecycleRuleFilter{})
	and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
	prefix = cmp.Or(aws.ToString(filter.Prefix), aws.ToString(and.Prefix), aws.ToString(rule.Prefix)) //nolint:staticcheck // old rules still use it
	tagged = filter.Tag != nil && aws.ToString(filter.Tag.Key) != "" || len(and.Tags) > 0
	sized = aws.ToInt64(cmp.Or(filter.ObjectSizeGreaterThan, filter.ObjectSizeLessThan, and.ObjectSizeGreaterThan, and.ObjectSizeLessThan)) > 0
	return prefix, tagged, sized
}

func harmOf(rule types.LifecycleRule) (findings []blobstore.Finding) {
	report := func(harm string) {
		prefix, _, _ := scopeOf(rule)
		findings = append(findings, blobstore.Finding{
			Problem:   fmt.Sprintf("the lifecycle rule %q %s, under the prefix %q, even those that a message or a dead letter still needs", aws.ToString(rule.ID), harm, prefix),
			Fix:       "keep the rule off the store's prefix, and let databus-janitor delete what has expired",
			DropsData: true,
		})
	}
	if expiration := rule.Expiration; expiration != nil {
		if days := aws.ToInt32(expiration.Days); days > 0 {
			report(fmt.Sprintf("deletes objects after %d days", days))
		} else if expiration.Date != nil {
			report("deletes objects from " + expiration.Date.Format("2006-01-02"))
		}
	}
	for _, transition := range rule.Transitions {
		if class := transition.StorageClass; class == types.TransitionStorageClassGlacier || class == types.TransitionStorageClassDeepArchive {
			report(fmt.Sprintf("moves objects to %s, where they cannot be read", class))
		}
	}
	return findings
}

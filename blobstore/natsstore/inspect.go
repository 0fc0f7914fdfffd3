package natsstore

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) Inspect(ctx context.Context) ([]blobstore.Finding, error) {
	var findings []blobstore.Finding
	for _, stream := range []string{d.index, d.chunks} {
		var info jetstream.StreamInfo
		if err := d.call(ctx, "INFO", stream, nil, &info); err != nil {
			return nil, err
		}
		findings = append(findings, d.client.Inspect(ctx, info.Config)...)
		findings = append(findings, d.unfit(info.Config)...)
	}
	return findings, nil
}

// unfit finds the settings that the store itself cannot work with.
func (d *driver) unfit(stream jetstream.StreamConfig) []blobstore.Finding {
	edit := "nats stream edit " + stream.Name
	isIndex := stream.Name == d.index
	var findings []blobstore.Finding
	for _, check := range []struct {
		found        bool
		problem, fix string
		dropsData    bool
	}{
		{stream.Retention != jetstream.LimitsPolicy, "deletes what no consumer needs", "create it again with limits retention", true},
		{stream.DenyPurge || stream.Sealed, "cannot be purged, so no blob can be deleted", "create it again without deny_purge", false},
		{isIndex && stream.MaxMsgsPerSubject > 0, "drops a key's old record before its chunks have gone, so they stay for ever", edit + " --max-msgs-per-subject=-1", false},
		{isIndex && !stream.AllowRollup, "allows no rollups, so nothing can be put in a folder", edit + " --allow-rollup", false},
		{!isIndex && !stream.AllowDirect, "allows no direct gets, so downloads are slow", edit + " --allow-direct", false},
	} {
		if check.found {
			findings = append(findings, blobstore.Finding{
				Problem: fmt.Sprintf("stream %s %s", stream.Name, check.problem), Fix: check.fix, DropsData: check.dropsData,
			})
		}
	}
	return findings
}

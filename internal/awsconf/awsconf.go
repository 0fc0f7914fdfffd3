// Package awsconf holds what the AWS drivers share: loading the SDK's
// configuration from URL parameters, and sorting its errors into kinds.
//
// Its clients try each call once, because the store and the bus do the retrying.
// An error that nobody knows to be final counts as an outage, which is waited out,
// so a driver picks out the answers that it knows before it calls [Classify].
package awsconf

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"

	"github.com/claimbus/claimbus/internal/httpconf"
	"github.com/claimbus/claimbus/internal/urls"
)

// Settings are the URL parameters that every AWS driver takes.
type Settings struct {
	Region   string
	Endpoint string
	Profile  string
	Timeout  time.Duration // of silence from the server
}

// Read asks params for region, endpoint, profile and timeout.
func Read(params *urls.Params) Settings {
	return Settings{
		Region:   params.String("region", ""),
		Endpoint: params.String("endpoint", ""),
		Profile:  params.String("profile", ""),
		Timeout:  params.Duration("timeout", httpconf.DefaultStall),
	}
}

// Load completes the settings from the SDK's usual chain. Clients made from
// the result try each call once, because retries belong to the layer above.
// closeIdle drops their connections.
func (s Settings) Load(ctx context.Context) (cfg aws.Config, closeIdle func(), err error) {
	if err := checkEndpoint(s.Endpoint); err != nil {
		return aws.Config{}, nil, err
	}
	// The SDK adds AWS_CA_BUNDLE only to a client of its own type. Credential
	// providers keep this one, and their own retries.
	cfg, err = config.LoadDefaultConfig(ctx,
		config.WithRegion(s.Region),
		config.WithSharedConfigProfile(s.Profile),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithReadTimeout(s.Timeout)),
		config.WithLogger(logging.Nop{}))
	if err != nil {
		return aws.Config{}, nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	if s.Endpoint != "" {
		cfg.BaseEndpoint = &s.Endpoint
	}
	if cfg.Region == "" {
		if cfg.BaseEndpoint == nil {
			return aws.Config{}, nil, errors.New("no AWS region: add region= to the URL, or set AWS_REGION")
		}
		cfg.Region = "us-east-1" // what compatible servers expect unless told otherwise
	}
	client := httpconf.NewClient(cfg.HTTPClient.(*awshttp.BuildableClient).GetTransport().TLSClientConfig)
	cfg.HTTPClient = httpconf.StallGuard{Client: client, Limit: s.Timeout}
	cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	cfg.RetryMaxAttempts = 0
	return cfg, client.CloseIdleConnections, nil
}

func checkEndpoint(endpoint string) error {
	if endpoint == "" {
		return nil
	}
	u, err := url.Parse(endpoint)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New(`parameter "endpoint" must look like https://host:port, with no credentials in it`)
	}
	return nil
}

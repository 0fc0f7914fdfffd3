package gcsstore

import (
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestSuite(t *testing.T) {
	server := testsvc.FakeGCS(t)
	storetest.Run(t, func(t *testing.T) *blobstore.Store { return blobtest.Open(t, server.StoreURL(t)) })
}

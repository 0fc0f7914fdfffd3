package natsstore

import (
	"crypto/rand"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

var must = blobtest.Must

// storeURL names a new store. Its timeout is for a busy machine.
func storeURL(server string) string { return server + "/" + rand.Text() + "?timeout=30s" }

func driverOf(store *blobstore.Store) *driver { return store.Driver().(*driver) }

func runSuite(t *testing.T, server string) {
	storetest.Run(t, func(t *testing.T) *blobstore.Store { return blobtest.Open(t, storeURL(server)) })
}

func TestSuite(t *testing.T) { runSuite(t, testsvc.StartNATS(t, testsvc.NATSOptions{}).URL) }

func TestSuiteOnACluster(t *testing.T) {
	runSuite(t, testsvc.NATSClusterURL(testsvc.StartNATSCluster(t, 3, testsvc.NATSOptions{})))
}

package azurequeue_test

import (
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/claimbus/claimbus/bus/azurequeue"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestABrokerIsAnAccount(t *testing.T) {
	for address, want := range map[string]string{ // none is called
		"https://shop.queue.example/?sig=secret":  "azqueue/shop",
		"https://Shop.privatelink.queue.example/": "azqueue/shop",
		"http://127.0.0.1:1/staging":              "azqueue/staging",
	} {
		client, err := azqueue.NewServiceClientWithNoCredential(address, nil)
		if err != nil {
			t.Fatal(err)
		}
		tr, err := azurequeue.New(client, azurequeue.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := tr.IdentifyBroker(t.Context(), transport.Address{Name: "work"}); err != nil || got.ID != want {
			t.Errorf("%s is %+v, %v; want %s", address, got, err, want)
		}
	}
}

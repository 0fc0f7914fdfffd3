package servicebus

import (
	"testing"

	"github.com/claimbus/claimbus/bus/transport"
)

func TestABrokerIsANamespace(t *testing.T) {
	for host, want := range map[string]string{ // none is called
		"Shop.servicebus.example":             "servicebus/shop",
		"shop.privatelink.servicebus.example": "servicebus/shop",
		"staging.servicebus.example":          "servicebus/staging",
		"":                                    "",
	} {
		tr := &Transport{clients: Clients{Host: host}}
		if got, err := tr.IdentifyBroker(t.Context(), transport.Address{Name: "work"}); err != nil || got.ID != want {
			t.Errorf("%q is %+v, %v; want %s", host, got, err, want)
		}
	}
}

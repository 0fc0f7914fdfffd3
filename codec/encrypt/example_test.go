package encrypt_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A keyset is the Cipher of a bus.Config or a databus.Config.
func ExampleGenerate() {
	type Patient struct{ Diagnosis string }
	ctx := context.Background()
	claims, err := databus.New(databus.Config{Store: memstore.New(), Cipher: encrypt.Generate()})
	exitOn(err)

	var envelope databus.Envelope
	_, err = claims.Fit(ctx, &envelope, Patient{"hay fever"}, databus.Target{Destination: databus.Queue("ward"), Limit: 64 << 10})
	exitOn(err)
	fmt.Println("readable on the broker:", bytes.Contains(envelope.Body, []byte("hay fever")))

	var patient Patient
	exitOn(claims.Restore(ctx, &envelope, &patient))
	fmt.Println(patient.Diagnosis)
	// Output:
	// readable on the broker: false
	// hay fever
}

// A keyset can live in a secret manager, as text.
func ExampleParse() {
	keys := encrypt.Generate()
	secret := keys.Export()

	loaded, err := encrypt.Parse(secret)
	exitOn(err)
	fmt.Println(loaded.Primary() == keys.Primary())
	// Output: true
}

// Rotate in two deployments, so that every process can read a key before any writes with it.
func ExampleKeyset_Promote() {
	first, id := encrypt.Generate().Add()
	fmt.Println("the new key encrypts:", first.Primary() == id)

	second, err := first.Promote(id)
	exitOn(err)
	fmt.Println("the new key encrypts:", second.Primary() == id)
	// Output:
	// the new key encrypts: false
	// the new key encrypts: true
}

package transport

import "context"

// BrokerIdentifier is a [Transport] that can tell its broker from another.
// Without it, two brokers that share a store release each other's blobs.
type BrokerIdentifier interface {
	// IdentifyBroker says which broker has a queue or topic. It needs no more
	// permission than sending does: where it is denied, it leaves a part empty.
	// It creates nothing.
	IdentifyBroker(ctx context.Context, to Address) (Broker, error)
}

// IdentityDeclarer is a [BrokerIdentifier] whose broker has no identity until
// the driver stores one there.
type IdentityDeclarer interface {
	// DeclareIdentity stores it if it is missing, and does nothing if that is
	// denied. A bus calls it before IdentifyBroker, unless it has NoDeclare.
	DeclareIdentity(ctx context.Context, to Address) error
}

// Broker is the identity of a broker.
type Broker struct {
	// ID is parts joined by "/", from the general to the particular, such as
	// "sqs/eu-west-1/111122223333". It is the same through every address of the
	// broker, and after a restart or a failover. A last part that does not
	// exist yet is left out. One that the process may not read is empty, as in
	// "rabbitmq/vhost/", and fits any. So an empty ID fits any broker.
	ID string `json:"id,omitempty"`
	// Name is for people. It may be an address, and holds no secret.
	Name string `json:"name,omitempty"`
}

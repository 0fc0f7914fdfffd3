package databus

import (
	"github.com/google/uuid"

	"github.com/claimbus/claimbus/internal/layout"
)

// Destination is a queue or a topic as it stands in store keys, such as
// "queue.orders". It is safe as a file name everywhere, whatever the case.
type Destination = layout.Destination

// Queue returns the destination of a queue.
func Queue(name string) Destination { return layout.Queue(name) }

// Topic returns the destination of a topic.
func Topic(name string) Destination { return layout.Topic(name) }

// Folder holds the blobs of one destination whose messages are due in one hour
// and have one retention. The zero Folder stands for a message with no blobs.
type Folder = layout.Folder

// MessageUUID is the version 5 UUID under which a message's blobs are stored.
func MessageUUID(id string) uuid.UUID { return layout.MessageUUID(id) }

// Digest is the XXH3-128 of data, in hex.
func Digest(data []byte) string { return layout.Digest(data) }

// Compat checks that the released commit and this checkout can share a queue,
// a database and a store, as they do while users upgrade one process at a time.
//
// The files that are not tests are a small application, [Node], written as a
// user would write it. The tests run it twice: in their own process, and as a
// program built against the release, which they take from git history and call
// over its standard input and output. So these files may use only what the
// release's docs show, and must compile against both.
package main

import (
	"io"
	"log"
	"net/rpc"
	"os"

	_ "github.com/claimbus/claimbus/blobstore/filestore"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
)

func main() {
	if err := serve(pipes{os.Stdin, os.Stdout}); err != nil {
		log.Fatal(err)
	}
}

// pipes joins two one-way streams into a connection.
type pipes struct {
	io.Reader
	io.WriteCloser
}

// serve answers calls to a Node until conn ends.
func serve(conn io.ReadWriteCloser) error {
	server := rpc.NewServer()
	if err := server.Register(&Node{consumers: map[string]*consumer{}}); err != nil {
		return err
	}
	server.ServeConn(conn)
	return nil
}

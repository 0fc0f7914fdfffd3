package ftpstore_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

// standIn plays replies that no server here can be made to give. It follows
// RFC 959, has only PASV, and holds a store whose folder "a" lists as listing.
type standIn struct {
	mlsd    bool
	listing string
	ending  string            // the reply after the listing
	replies map[string]string // by the start of a command
}

func (s standIn) open(t *testing.T) blobstore.Driver {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { must(t, listener.Close()) })
		return listener
	}
	control, data := listen(), listen()
	go func() {
		for conn, err := control.Accept(); err == nil; conn, err = control.Accept() {
			s.serve(conn, data)
		}
	}()
	return open(t, "ftp://"+control.Addr().String()+"/store").Driver()
}

func (s standIn) serve(conn net.Conn, passive net.Listener) {
	defer conn.Close()
	port := passive.Addr().(*net.TCPAddr).Port
	usual := map[string]string{"USER": "230 In", "FEAT": "500 What?", "EPSV": "500 What?", "RNFR": "350 To?", "SIZE": "213 0"}
	layout := "drwxr-xr-x 2 0 0 4096 Jan  2 13:43 v1\r\n"
	if s.mlsd {
		usual["FEAT"], layout = "211-Features\r\n MLST type*;\r\n211 End", "type=dir; v1\r\n"
	}
	reply := func(text string) { fmt.Fprintf(conn, "%s\r\n", text) }
	reply("220 Hello")
	var dir string
	var data net.Conn
	for commands := bufio.NewScanner(conn); commands.Scan(); {
		verb, argument, _ := strings.Cut(commands.Text(), " ")
		starts := slices.Collect(maps.Keys(s.replies))
		switch i := slices.IndexFunc(starts, func(start string) bool { return strings.HasPrefix(commands.Text(), start) }); {
		case i >= 0:
			reply(s.replies[starts[i]])
		case verb == "CWD":
			dir = argument
			reply("250 OK")
		case verb == "PASV":
			reply(fmt.Sprintf("227 Entering Passive Mode (127,0,0,1,%d,%d)", port>>8, port&255))
			data, _ = passive.Accept()
			defer data.Close()
		case verb == "STOR":
			reply("150 Go")
			_, _ = io.Copy(io.Discard, data)
			reply("226 Done")
		case verb == "LIST", verb == "MLSD":
			listing, ending := s.listing, cmp.Or(s.ending, "226 Done")
			if dir == "/store/.claimbus" {
				listing, ending = layout, "226 Done"
			}
			reply("150 Here")
			_, _ = io.WriteString(data, listing)
			_ = data.Close()
			reply(ending)
		default:
			reply(cmp.Or(usual[verb], "200 OK"))
		}
	}
}

func TestListingsInOtherStyles(t *testing.T) {
	day := time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)
	want := []blobstore.Entry{{Key: "a/key", Size: 10, Modified: day}, {Key: "a/sub", IsDir: true}}
	for name, server := range map[string]standIn{
		"facts in any case, with a fraction": {mlsd: true, listing: "Type=cdir; /store/a\r\nType=File;Size=010;Modify=20200102000000.000; key\r\nTYPE=DIR; sub\r\n"},
		"facts of links":                     {mlsd: true, listing: "type=file;size=10;modify=20200102000000; key\ntype=OS.unix=slink:/my file;size=1; link\ntype=dir; sub\n"},
		"Unix, with no group": {ending: "250 Done", listing: "total 8\r\n-rw-r--r--+ 1 owner 10 Jan 02  2020 key\r\n" +
			"prw-r--r-- 1 0 0 0 Jan  2 13:43 pipe\r\nlrwxrwxrwx 1 0 0 3 Jan  2 13:43 link -> key\r\ndrwxr-sr-x 2 0 Domain Users 0 Jan  2 13:43 sub\r\n\r\n"},
		"DOS": {listing: "01-02-20  12:00AM                   10 key\r\n01-02-2020  13:43       <DIR>          sub\r\n"},
	} {
		var got []blobstore.Entry
		for entry, err := range server.open(t).List(t.Context(), "a") {
			must(t, err)
			got = append(got, entry)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: listed %+v, want %+v", name, got, want)
		}
	}
}

func TestADoubtfulListingIsAnError(t *testing.T) {
	const good = "-rw-r--r-- 1 0 0 3 Jan  2 13:43 key\r\n"
	for text, server := range map[string]standIn{
		"janv.":                 {listing: good + "-rw-r--r-- 1 0 0 3 janv.  2 13:43 other\r\n"},
		"Okt":                   {listing: good + "-rw-r--r-- 1 0 0 3 Okt  2 13:43 other\r\n"},
		"size=3; other":         {mlsd: true, listing: "type=file; key\r\nsize=3; other\r\n"},
		"modify=soon":           {mlsd: true, listing: "type=file;modify=soon; key\r\n"},
		"middle of a line":      {listing: good + good[:len(good)-3]},
		"too long":              {listing: strings.Repeat("x", 70_000) + "\r\n"},
		"Output truncated to 2": {listing: good + strings.Replace(good, "key", "other", 1), ending: "226 Output truncated to 2 matches"},
		"Gekürzt":               {listing: strings.Repeat(good, 9999) + strings.Replace(good, "key", "other", 1), ending: "226 Gekürzt"},
		"failed to open":        {ending: "226 Transfer done (but failed to open directory)."},
		"Local error":           {listing: good, ending: "451 Local error"},
		"No such file":          {listing: good, ending: "550 No such file or directory"},
	} {
		var last error
		for _, err := range server.open(t).List(t.Context(), "a") {
			last = err
		}
		wantKind(t, last, blobstore.ErrUnavailable, text)
	}
}

func TestAnUnknownRefusalIsWaitedOut(t *testing.T) {
	const words = "Input/output error"
	for _, code := range []string{"450 ", "451 ", "500 ", "550 ", "552 "} {
		refusing := func(commands ...string) blobstore.Driver {
			replies := map[string]string{"SIZE /store/a/key": "213 3", "CWD /store/a/key": "550 Not a directory"}
			for _, command := range commands {
				replies[command] = code + words
			}
			return standIn{mlsd: true, listing: "type=file; key\r\n", replies: replies}.open(t)
		}
		errs := make([]error, 1)
		refusing("DELE").Delete(t.Context(), []string{"a/key"}, errs)
		for _, command := range []string{"SIZE /store/a/key", "RETR", "REST"} {
			_, err := refusing(command).Get(t.Context(), "a/key", map[string]int64{"REST": 1}[command])
			errs = append(errs, err)
		}
		for _, command := range []string{"STOR", "RNFR", "RNTO", "PASV", "TYPE"} {
			errs = append(errs, refusing(command).Put(t.Context(), "a/key", strings.NewReader(""), 0))
		}
		for _, err := range errs {
			wantKind(t, err, blobstore.ErrUnavailable, words)
		}
	}
}

package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// footprint is what one run of a command took.
type footprint struct {
	wall    time.Duration
	peakMiB float64
}

func (f footprint) ms() string { return figure(1000 * f.wall.Seconds()) }

// execute reads the peak memory from /proc, so it is zero on other systems. The
// peak that wait reports would include this process's own.
func execute(program string, args ...string) (f footprint) {
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	began, ended := time.Now(), make(chan error)
	check(cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				panic(fmt.Sprintf("%s %s: %v\n%s", program, args[0], err, &output))
			}
			f.wall = time.Since(began)
			return f
		case <-time.After(5 * time.Millisecond):
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
			var kib float64
			if _, rest, found := bytes.Cut(status, []byte("VmHWM:")); found {
				must(fmt.Sscan(string(rest), &kib))
			}
			f.peakMiB = max(f.peakMiB, kib/1024)
		}
	}
}

func fileSum(path string) uint64 {
	f := must(os.Open(path))
	defer f.Close()
	return streamSum(f)
}

// route is the built commands, set up for one queue and one store.
type route struct{ programs, queue, out string }

func newRoute(b *testing.B, f *fleet, programs, transportName, storeName string) route {
	r, location := route{programs, freshName(), b.TempDir()}, f.transportURL(b, transportName)
	b.Setenv("CLAIMBUS_TRANSPORT", location)
	b.Setenv("CLAIMBUS_STORE", f.storeURL(b, storeName))
	if transportName == "ServiceBus" { // the commands cannot reach the stand-in's management port
		check(f.transport(b, transportName).Declare(ctx, r.queue, nil))
		return r
	}
	t := must(transport.Open(ctx, location))
	check(t.Declare(ctx, r.queue, nil))
	check(t.Close())
	return r
}

func (r route) carry(path string) (send, receive footprint) {
	program, received := filepath.Join(r.programs, "claimbus"), filepath.Join(r.out, filepath.Base(path))
	send = execute(program, "send", r.queue, path, "--no-declare")
	receive = execute(program, "receive", r.queue, "--out", r.out, "--count", "1", "--no-declare")
	if fileSum(received) != fileSum(path) {
		panic("a file was changed")
	}
	check(os.Remove(received))
	return send, receive
}

func commands(b *testing.B, f *fleet) {
	programs := b.TempDir()
	execute("go", "build", "-C", "../../..", "-o", programs, "./cmd/...")
	files := []string{mixedFile(b, 100), mixedFile(b, 10<<10), mixedFile(b, 1<<20), mixedFile(b, 100<<20)}

	times := newSheet("The commands: milliseconds to send / to receive one file, from start to exit",
		"Transport", "Store", "100 B", "10 KiB", "1 MiB", "100 MiB", "Peak MiB at 100 MiB", "Janitor, nothing to delete")
	defer times.print()
	measure := func(transportName, storeName string) {
		b.Run(transportName+"-"+storeName, func(b *testing.B) {
			r, cells := newRoute(b, f, programs, transportName, storeName), []string{transportName, storeName}
			var send, receive footprint
			for _, path := range files {
				send, receive = r.carry(path)
				cells = append(cells, send.ms()+" / "+receive.ms())
			}
			sweep := execute(filepath.Join(programs, "databus-janitor"), "--json")
			times.add(append(cells, figure(send.peakMiB)+" / "+figure(receive.peakMiB), sweep.ms())...)
		})
	}
	for _, name := range transportNames[1:] {
		measure(name, "file")
	}
	for _, name := range storeNames[2:] {
		measure("SQLite", name)
	}

	b.Run("streams", func(b *testing.B) {
		growth := newSheet("A stream of 100 MiB, and one of 1,000 MiB", "Store", "Command", "Time ratio", "Peak MiB", "Peak MiB for ten times")
		defer growth.print()
		long := mixedFile(b, 1000<<20)
		for _, name := range []string{"file", "S3"} {
			r := newRoute(b, f, programs, "SQLite", name)
			add := func(command string, once, tenfold footprint) {
				growth.add(name, command, figure(tenfold.wall.Seconds()/once.wall.Seconds()), figure(once.peakMiB), figure(tenfold.peakMiB))
			}
			send, receive := r.carry(files[len(files)-1])
			longSend, longReceive := r.carry(long)
			add("send", send, longSend)
			add("receive", receive, longReceive)
		}
	})
}

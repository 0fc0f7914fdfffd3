package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const deploy = "../../deploy/"

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testsvc.Promtool(t), args...)
	cmd.Dir = deploy + "prometheus"
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, out)
	}
}

func TestAlertRules(t *testing.T) {
	s := newSite(t)
	// Debian builds promtool without Kubernetes discovery.
	config := strings.Replace(s.deployed("prometheus/prometheus.yaml"), "    kubernetes_sd_configs:\n      - role: pod\n", "", 1)
	s.must(os.WriteFile(s.path("prometheus.yaml"), []byte(config), 0o600))
	promtool(t, "", "check", "config", "--syntax-only", s.path("prometheus.yaml"))
	promtool(t, "", "check", "rules", "rules.yaml")
	promtool(t, "", "test", "rules", "rules_test.yaml")
}

type probe struct {
	HTTPGet struct{ Path, Port string } `yaml:"httpGet"`
}

type pod struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		Containers []struct {
			Args  []string
			Ports []struct {
				Name   string
				Number int `yaml:"containerPort"`
			}
			Startup  probe `yaml:"startupProbe"`
			Liveness probe `yaml:"livenessProbe"`
		}
	}
}

func (s site) deployed(name string) string {
	text, err := os.ReadFile(deploy + name)
	s.must(err)
	return string(text)
}

func (s site) janitorPod() pod {
	for documents := yaml.NewDecoder(strings.NewReader(s.deployed("kubernetes/janitor.yaml"))); ; {
		var object struct {
			Kind string
			Spec struct{ Template pod }
		}
		s.must(documents.Decode(&object))
		if object.Kind == "Deployment" {
			return object.Spec.Template
		}
	}
}

func (s site) get(url string) string {
	request, err := http.NewRequestWithContext(s.T.Context(), http.MethodGet, url, nil)
	s.must(err)
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.must(err)
	if response.StatusCode != http.StatusOK {
		s.T.Fatalf("%s: %s\n%s", url, response.Status, body)
	}
	return string(body)
}

// The janitor runs with the manifest's arguments, and must serve every metric that a rule reads.
func TestManifestsFeedTheAlerts(t *testing.T) {
	s := newSite(t)
	p := s.janitorPod()
	container, job := p.Spec.Containers[0], p.Metadata.Labels["app.kubernetes.io/name"]
	port := container.Ports[0]
	for name, wanted := range map[string][]string{
		"prometheus/rules.yaml":      {`up{job="` + job + `"}`},
		"prometheus/prometheus.yaml": {"job_name: " + job + "\n", "regex: " + job + ";" + port.Name + "\n"},
		"kubernetes/podmonitor.yaml": {"app.kubernetes.io/name: " + job + "\n", "port: " + port.Name + "\n"},
	} {
		for _, text := range wanted {
			if !strings.Contains(s.deployed(name), text) {
				t.Errorf("%s lacks %q", name, text)
			}
		}
	}
	listen := slices.Index(container.Args, fmt.Sprintf("--listen=:%d", port.Number))
	if listen < 0 {
		t.Fatalf("%q does not listen on port %d", container.Args, port.Number)
	}
	container.Args[listen] = "--listen=127.0.0.1:0"

	broker := "sqlite://" + s.path("queue.db")
	b, err := bus.Open(t.Context(), bus.Config{TransportURL: broker, Store: s.store, Logger: slog.New(slog.DiscardHandler)})
	s.must(err)
	_, err = b.Send(t.Context(), "stopped", "a")
	s.must(errors.Join(err, b.Close()))
	s.must(ledger.New(s.store, nil).PutSign(t.Context(), ledger.Outbox("shop"), strings.Repeat("0", 32), ledger.Sign{}))

	s.Env = append(s.Env, "CLAIMBUS_TRANSPORT="+broker)
	janitor := s.Start(s.Command(container.Args...))
	var address, scraped string
	clitest.Eventually(t, "the address", func() bool {
		address = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(janitor.Err.String())
		return address != ""
	})
	for _, check := range []probe{container.Startup, container.Liveness} {
		s.get(address + check.HTTPGet.Path)
		if check.HTTPGet.Port != port.Name {
			t.Errorf("a probe asks port %q", check.HTTPGet.Port)
		}
	}
	clitest.Eventually(t, "a sweep and every part", func() bool {
		scraped = s.get(address + "/metrics")
		return strings.Count(scraped, "claimbus_last_read_timestamp_seconds{") == 3 && strings.Contains(scraped, "claimbus_janitor_deleted_objects{") &&
			strings.Contains(scraped, "claimbus_janitor_errors")
	})
	janitor.Signal(syscall.SIGTERM).Exits(0)

	for _, metric := range regexp.MustCompile(`claimbus_\w+`).FindAllString(s.deployed("prometheus/rules.yaml"), -1) {
		if !strings.Contains(scraped, "# TYPE "+metric+" gauge\n") {
			t.Errorf("a rule reads %s, which is not served", metric)
		}
	}
	for _, line := range []string{
		`claimbus_queue_waiting_messages{queue="stopped"} 1`, `claimbus_queue_state{queue="stopped",state="never read"} 1`,
		`claimbus_stored_bytes{destination="queue.stopped"} 100`, "claimbus_held_bytes 100", "claimbus_broker_up 1",
	} {
		if !strings.Contains(scraped, line+"\n") {
			t.Errorf("no %q in:\n%s", line, scraped)
		}
	}
	promtool(t, scraped, "check", "metrics")
}

func TestASweepAddsToTheHistory(t *testing.T) {
	s := newSite(t)
	s.Run(0)
	points, err := ledger.New(s.store, nil).History(t.Context(), time.Time{})
	s.must(err)
	if len(points) != 1 || points[0].HeldBytes != 100 || points[0].StoredBytes == nil || *points[0].StoredBytes != 200 {
		t.Errorf("got %+v", points)
	}
}

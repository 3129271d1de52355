//go:build linux

package processtest_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/detecting-tension/detecting-tension/internal/flowtest"
	"github.com/detecting-tension/detecting-tension/internal/supervisor"
)

// service is a process of the run command.
type service struct {
	*process
	address string
}

// get gives the headers and body of a page, or as much as comes in the time given.
func (s *service) get(path string, timeout time.Duration) (http.Header, string) {
	response, err := (&http.Client{Timeout: timeout}).Get("http://" + s.address + path)
	if err != nil {
		return nil, ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.Header, string(body)
}

func (s *service) await(what string, holds func(supervisor.Status) bool) (status supervisor.Status) {
	s.t.Helper()
	until(s.t, "the service is "+what, func() bool {
		_, body := s.get("/status", flowtest.Timeout)
		status = supervisor.Status{}
		return json.Unmarshal([]byte(body), &status) == nil && holds(status)
	})
	return status
}

func (s *service) awaitReady() supervisor.Status {
	s.t.Helper()
	return s.await("ready", func(status supervisor.Status) bool { return status.State.Ready() })
}

func (s *service) awaitChecking() {
	s.t.Helper()
	s.await("checking", func(status supervisor.Status) bool { return status.State == supervisor.Checking })
}

func (s *service) awaitCause(cause string) supervisor.Status {
	s.t.Helper()
	return s.await("saying "+cause, func(status supervisor.Status) bool { return strings.Contains(status.Cause, cause) })
}

// awaitWork waits until the service is ready, and has folded another input since.
func (s *service) awaitWork() {
	s.t.Helper()
	before := s.awaitReady().Totals.Pulled
	s.await("folding", func(status supervisor.Status) bool { return status.Totals.Pulled > before })
}
